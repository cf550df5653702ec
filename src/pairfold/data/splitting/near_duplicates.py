"""Detect near-duplicates: embedded rows that are close to each other and far from all others."""

import numpy as np

from pairfold.data.splitting.duplicates import find_connected_components

CANDIDATE_RADII = [float(f"{0.4 * 0.8**step:.2g}") for step in range(42)]  # in descending order
N_QUERIES = 1_000  # rows sampled to estimate the radius
MIN_DUPLICATED_ROWS = 24  # sampled rows that must have a near-duplicate
N_QUERY_NEIGHBORS = 64  # per query; a row with more close neighbors is in a cluster
N_LINKED_NEIGHBORS = 8  # per row, when forming groups
MAX_EXACT_SEARCH_ROWS = 20_000  # above this, the search is approximate, and only the distances are exact
N_SEARCH_COMPONENTS = 6  # principal components used by the approximate search


def find_duplicate_radius(points: np.ndarray) -> float | None:
    """Return a radius that separates the near-duplicates among `points` from other neighbors, or None.

    Many pairs must lie within the radius, and doubling it must add few. Among unrelated rows, doubling a radius at
    least doubles the number of pairs within it.
    """
    queries = np.random.default_rng(0).permutation(len(points))[:N_QUERIES]
    distances = np.sort(_find_neighbors(points, queries, N_QUERY_NEIGHBORS)[1])[:, :-1]
    distances = distances[(distances > 0).all(1)]  # drop rows that are exact duplicates by chance
    for radius in CANDIDATE_RADII:
        within_double = distances <= 2 * radius
        is_duplicate = (distances <= radius) & ~within_double.all(1, keepdims=True)
        n_rows = is_duplicate.any(1).sum()
        if n_rows >= MIN_DUPLICATED_ROWS and within_double.sum() <= (1.5 - 1.5 / n_rows**0.5) * is_duplicate.sum():
            min_radius = 2 * np.quantile(distances[is_duplicate], 0.99)  # a smaller radius is faster to search
            return min([radius, *(smaller for smaller in CANDIDATE_RADII if smaller >= min_radius)])
    return None


def group_within_radius(points: np.ndarray, radius: float) -> np.ndarray:
    """Return a group code for each of `points`, by single-linkage clustering at `radius`."""
    neighbors, distances = _find_neighbors(points, np.arange(len(points)), N_LINKED_NEIGHBORS, radius)
    rows, ranks = np.nonzero(distances <= radius)
    return find_connected_components(rows, neighbors[rows, ranks], len(points))


def _find_neighbors(
    points: np.ndarray, queries: np.ndarray, k: int, max_distance: float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and distances of the nearest neighbors of `points[queries]`, each (queries, k + 1).

    The distance of a row to itself is infinite. The approximate search ignores neighbors beyond `max_distance`.
    """
    from scipy.spatial import KDTree
    from sklearn.neighbors import NearestNeighbors

    k = min(k + 1, len(points))
    if len(points) <= MAX_EXACT_SEARCH_ROWS:
        neighbors = (
            NearestNeighbors(n_neighbors=k, algorithm="brute").fit(points).kneighbors(points[queries], None, False)
        )
    else:
        components = np.linalg.svd(points[:: len(points) // 2000], full_matrices=False)[2][:N_SEARCH_COMPONENTS]
        projected = points @ components.T
        tree = KDTree(projected, balanced_tree=False, compact_nodes=False)
        order = tree.indices.argsort()[queries].argsort()  # in the tree's order, queries stay in the cache
        neighbors = tree.query(projected[queries[order]], k, eps=1, distance_upper_bound=max_distance)[1][
            order.argsort()
        ]
    distances = np.full(neighbors.shape, np.inf, np.float32)
    for rank, ranked_neighbors in enumerate(neighbors.T):
        valid = np.flatnonzero((ranked_neighbors < len(points)) & (ranked_neighbors != queries))
        distances[valid, rank] = np.linalg.norm(points[queries[valid]] - points[ranked_neighbors[valid]], axis=1)
    return neighbors, distances
