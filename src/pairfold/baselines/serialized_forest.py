"""A fitted forest as flat arrays, an eighth of the size of scikit-learn's and independent of its version."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from scipy import sparse

MAX_TRAVERSALS = 2**15  # (row, tree) pairs per vectorised step; more would exceed the CPU cache
# The keys of forest.npz, in the order of the fields.
STORED_KEYS = ("roots", "children", "features", "thresholds", "gaps_go_left", "leaves", "classes_", "scale")


@dataclass
class SerializedForest:
    """A forest that only predicts. A node id is the index of a split, or `~i` (negative) for leaf `i`."""

    roots: np.ndarray  # (trees,) node ids
    children: np.ndarray  # (splits, 2) node ids, left and right
    features: np.ndarray
    thresholds: np.ndarray
    missing_go_left: np.ndarray
    leaves: np.ndarray  # (leaves, classes), or one column of values
    classes_: np.ndarray
    scale: np.ndarray  # the origin and unit of those values

    @classmethod
    def from_forest(cls, forest: Any) -> Self:
        """Flatten the fitted scikit-learn `forest`."""
        parts, n_splits, n_leaves = [], 0, 0
        for tree in (estimator.tree_ for estimator in forest.estimators_):
            is_leaf = tree.children_left < 0
            splits = np.flatnonzero(~is_leaf)
            node_ids = np.where(is_leaf, ~(n_leaves + is_leaf.cumsum() - 1), n_splits + (~is_leaf).cumsum() - 1)
            node_ids = node_ids.astype(np.int32)
            parts.append(
                (
                    node_ids[:1],
                    np.stack([node_ids[tree.children_left[splits]], node_ids[tree.children_right[splits]]], 1),
                    tree.feature[splits].astype(np.min_scalar_type(tree.n_features)),
                    _round_down_to_float32(tree.threshold[splits]),
                    tree.missing_go_to_left[splits].astype(bool),
                    _cast_leaf_values(tree.value[is_leaf, 0]),
                )
            )
            n_splits, n_leaves = n_splits + len(splits), n_leaves + len(is_leaf) - len(splits)
        target_arrays = getattr(forest, "classes_", ()), getattr(forest, "scale_", (0.0, 1.0))
        return cls(*map(np.concatenate, zip(*parts, strict=True)), *map(np.asarray, target_arrays))

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Rebuild a forest from `arrays`, the contents of forest.npz."""
        return cls(*(arrays[key] for key in STORED_KEYS))

    def to_arrays(self) -> dict[str, Any]:
        """Return the contents of forest.npz."""
        return {key: getattr(self, field.name) for key, field in zip(STORED_KEYS, fields(self), strict=True)}

    def predict(self, X: Any) -> np.ndarray:
        """Return the regression predictions for `X`."""
        return self.predict_proba(X)[:, 0] * self.scale[1] + self.scale[0]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the mean leaf value (rows, classes) for `X`."""
        X = X.tocsr() if sparse.issparse(X) else np.asarray(X)
        blocks = (X[start : start + 2048] for start in range(0, X.shape[0], 2048))
        return np.concatenate(
            [self._average_leaves(block.toarray() if sparse.issparse(block) else block) for block in blocks]
        )

    def _average_leaves(self, X: np.ndarray) -> np.ndarray:
        """Traverse every tree with the dense rows `X`, and average the leaves that they reach."""
        cells, step = np.ascontiguousarray(X, np.float32).ravel(), MAX_TRAVERSALS // len(X)
        children, has_missing = self.children.ravel(), np.isnan(cells).any()
        total = np.zeros((len(X), self.leaves.shape[1]))
        for first in range(0, len(self.roots), step):
            current = self.roots[first : first + step].repeat(len(X))
            active = np.flatnonzero(current >= 0)
            nodes, starts = current[active], active % len(X) * X.shape[1]
            while len(active):
                values = cells.take(starts + self.features.take(nodes))
                right = values > self.thresholds.take(nodes)
                if has_missing:
                    right |= np.isnan(values) & ~self.missing_go_left.take(nodes)
                current[active] = nodes = children.take(2 * nodes + right)
                unfinished = np.flatnonzero(nodes >= 0)
                active, nodes, starts = active.take(unfinished), nodes.take(unfinished), starts.take(unfinished)
            total += self.leaves.take(~current, 0).reshape(-1, *total.shape).sum(0, np.float64)
        return total / len(self.roots)


def _round_down_to_float32(thresholds: np.ndarray) -> np.ndarray:
    """Round `thresholds` down to float32, which splits a tree's float32 inputs exactly as the float64 does."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def _cast_leaf_values(values: np.ndarray) -> np.ndarray:
    """Cast `values` to uint8 if they are all 0 or 1, as the leaves of a fully grown classifier are."""
    return values.astype(np.uint8) if ((values == 0) | (values == 1)).all() else values
