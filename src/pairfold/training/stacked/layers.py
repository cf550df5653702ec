"""Batched versions of torch layers, each of which applies the same layer of every member in one call.

Inputs are the members' batches concatenated along axis 0, with shape (members * batch, ...). A stacked layer applies
each member's parameters to that member's rows, so the rest of the net's `forward` runs unchanged.
"""

import copy
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# Maps a parameter or buffer of the first member's net to the stacked tensor of all members, (members, ...).
TensorLookup = Callable[..., Tensor]
MIN_CONVOLUTION_MULTIPLICATIONS = 8e6
MIN_BFLOAT16_MULTIPLICATIONS = 2.5e5  # per member; below this, the casts cost more than the faster matmul saves


class StackedLayer(nn.Module):
    """Base class of a layer that replaces the corresponding `layers` of all members.

    No subclass has a `weight` or `bias` attribute. A net whose `forward` reads `layer.weight` must fail the
    equivalence check, rather than receive the weights of all members.
    """

    def __init__(self, layers: list[nn.Module]) -> None:
        super().__init__()
        self.layers: list[Any] = layers  # not a ModuleList, so that their parameters are not registered here

    def bind_tensors(self, get_stacked: TensorLookup) -> None:
        """Store this layer's views of the stack's current tensors, as returned by `get_stacked`."""

    def select_members(self, positions: list[int]) -> None:
        """Discard the state of every member whose position is not in `positions`."""


class StackedLinear(StackedLayer):
    """`nn.Linear` as a batched matrix multiplication."""

    dtype = torch.float32  # of the matmul; the parameters stay float32

    def use_bfloat16(self, batch_size: int) -> None:
        """Multiply in bfloat16 if that is faster at `batch_size`. A layer with a single output stays in float32."""
        layer = self.layers[0]
        if layer.out_features > 1 and batch_size * layer.weight.numel() >= MIN_BFLOAT16_MULTIPLICATIONS:
            self.dtype = torch.bfloat16

    def bind_tensors(self, get_stacked: TensorLookup) -> None:
        layer = self.layers[0]
        self.weights: Tensor = get_stacked(layer.weight, lambda weight: weight.mT)  # (members, d_in, d_out)
        self.biases = None if layer.bias is None else get_stacked(layer.bias, lambda bias: bias[:, None])

    def forward(self, x: Tensor) -> Tensor:
        n_members, d_in, d_out = self.weights.shape
        is_large = x.numel() * d_out >= MIN_CONVOLUTION_MULTIPLICATIONS and x.numel() % (16 * d_in) == 0
        if n_members == 1 and x.is_cpu and is_large and self.dtype is torch.float32:
            return self._apply_as_convolution(x)
        return self.apply_batched(x.reshape(n_members, -1, d_in)).float().view(*x.shape[:-1], d_out)

    def apply_batched(self, x: Tensor) -> Tensor:
        """Map `x` of shape (members, rows, d_in) to (members, rows, d_out), computed in `self.dtype`."""
        weight, bias = self.weights, self.biases
        if x.dtype is not self.dtype:
            x = x.to(self.dtype)
        if weight.dtype is not self.dtype:
            weight = weight.to(self.dtype)
            bias = None if bias is None else bias.to(self.dtype)
        if weight.shape[2] == 1:  # several times faster than BLAS for a single output
            y = (x * weight.mT).sum(-1, keepdim=True)
            return y if bias is None else y + bias
        return torch.bmm(x, weight) if bias is None else torch.baddbmm(bias, x, weight)

    def _apply_as_convolution(self, x: Tensor) -> Tensor:
        """Apply the layer to `x` as a 1 x 1 convolution, since oneDNN is twice as fast as torch's BLAS on AMD CPUs."""
        _, d_in, d_out = self.weights.shape
        images = x.reshape(16, -1, 1, d_in).permute(0, 3, 1, 2)  # channels last; torch uses oneDNN from 16 images
        bias = None if self.biases is None else self.biases.view(d_out)
        y = nn.functional.conv2d(images, self.weights.mT.reshape(d_out, d_in, 1, 1), bias)
        return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], d_out)


class StackedEmbedding(StackedLayer):
    """`nn.Embedding` as a `gather`, whose backward pass is up to ten times as fast as that of torch's embedding."""

    @staticmethod
    def supports(layer: nn.Embedding) -> bool:
        """Return whether `layer` is a plain lookup table, without any option that `gather` lacks."""
        return layer.padding_idx is None and not (layer.max_norm or layer.scale_grad_by_freq or layer.sparse)

    def bind_tensors(self, get_stacked: TensorLookup) -> None:
        self.weights: Tensor = get_stacked(self.layers[0].weight)  # (members, codes, width)

    def forward(self, codes: Tensor) -> Tensor:
        n_members, _, width = self.weights.shape
        indices = codes.reshape(n_members, -1, 1) * width + torch.arange(width, device=codes.device)
        return self.weights.flatten(1).gather(1, indices.flatten(1)).view(*codes.shape, width)


class StackedDropout(StackedLayer):
    """`nn.Dropout` with a rate and a random generator per member, and masks that are sampled ahead.

    Sampling a new mask in every step would take half of the step's time. Instead, for a mask of n elements, each
    member samples a buffer of 2n Bernoulli values, and its next `MASKS_PER_BUFFER` masks are the slices
    `buffer[offset : offset + n]` at random offsets. The elements of one mask are independent, as in `nn.Dropout`, and
    two masks are correlated elementwise only if their offsets are equal.
    """

    MASKS_PER_BUFFER = 32

    def __init__(self, layers: list[nn.Module], generators: list[np.random.Generator]) -> None:
        super().__init__(layers)
        self.generators = generators
        self.rates: list[float] = [layer.p for layer in self.layers]
        self.mask_buffers: dict[int, _MaskBuffer] = {}  # by mask size, since one layer may be called on two shapes

    def select_members(self, positions: list[int]) -> None:
        self.generators = [copy.deepcopy(self.generators[position]) for position in positions]
        self.rates = [self.rates[position] for position in positions]
        self.mask_buffers = {size: buffer.select_members(positions) for size, buffer in self.mask_buffers.items()}

    def get_member_state(self, position: int) -> dict[str, Any]:
        """Return the generator state and the unused masks of the member at `position`, for its checkpoint."""
        buffers = {}
        for mask_size, buffer in self.mask_buffers.items():
            if buffer.starts:
                selected = buffer.select_members([position])
                buffers[mask_size] = selected.values.cpu(), selected.offsets.cpu()
        return {"stream": _get_generator_state(self.generators[position]), "tapes": buffers}

    def load_member_states(self, states: list[dict[str, Any]], device: torch.device) -> None:
        """Restore `states`, one result of `get_member_state` per member, with the masks on `device`."""
        for generator, state in zip(self.generators, states, strict=True):
            generator.bit_generator.state = state["stream"]
        for mask_size in states[0]["tapes"]:
            values, offsets = zip(*(state["tapes"][mask_size] for state in states), strict=True)
            self.mask_buffers[mask_size] = _MaskBuffer(torch.cat(values).to(device), torch.cat(offsets, 1).to(device))

    def forward(self, x: Tensor) -> Tensor:
        return x * self._pop_mask(x).to(x.dtype) if self.training and any(self.rates) else x

    def apply_inplace(self, x: Tensor) -> Tensor:
        """Apply dropout to `x` in place."""
        return x.mul_(self._pop_mask(x)) if self.training and any(self.rates) else x

    def _pop_mask(self, x: Tensor) -> Tensor:
        """Return the next mask for `x`, and sample a new buffer first if none is left."""
        mask_size = x.numel() // len(self.rates)
        if mask_size not in self.mask_buffers or not self.mask_buffers[mask_size].starts:
            self.mask_buffers[mask_size] = self._sample_buffer(mask_size, x)
        buffer = self.mask_buffers[mask_size]
        return buffer.slices.index_select(0, buffer.starts.pop()).view_as(x)

    def _sample_buffer(self, mask_size: int, like: Tensor) -> "_MaskBuffer":
        """Sample each member's buffer for masks of `mask_size` elements, with the dtype and device of `like`."""
        values = np.empty((len(self.rates), 2 * mask_size), np.float32)
        for row, generator, rate in zip(values, self.generators, self.rates, strict=True):
            bits = generator.bit_generator.random_raw(-(-len(row) // 4)).view(np.uint16)  # 16 bits per element
            np.multiply(bits[: len(row)] >= np.uint16(rate * 2**16), np.float32(1 / (1 - rate)), out=row)
        offsets = np.column_stack([rng.integers(mask_size, size=self.MASKS_PER_BUFFER) for rng in self.generators])
        return _MaskBuffer(torch.from_numpy(values).to(like), torch.from_numpy(offsets).to(like.device))


def _get_generator_state(generator: np.random.Generator) -> dict[str, Any]:
    """Return the state of `generator` as built-in types, which `torch.load(weights_only=True)` accepts."""
    state = dict(generator.bit_generator.state)
    return state | {"state": {"state": state["state"]["state"].tolist()}}


class _MaskBuffer:
    """The sampled dropout values of all members, and the offsets of the masks that have not been used yet."""

    def __init__(self, values: Tensor, offsets: Tensor) -> None:
        self.values = values  # (members, 2 * mask_size), each 0 or 1 / (1 - rate)
        self.offsets = offsets  # (masks, members)
        n_members, length = values.shape
        self.slices = values.view(-1).unfold(0, length // 2, 1)  # a view of every contiguous slice of mask_size
        self.starts = list(offsets + length * torch.arange(n_members, device=values.device))  # indices into `slices`

    def select_members(self, positions: list[int]) -> "_MaskBuffer":
        """Return a buffer with the unused masks of the members at `positions`."""
        return _MaskBuffer(self.values[positions], self.offsets[: len(self.starts), positions])


class StackedBatchNorm(StackedLayer):
    """`nn.BatchNorm1d` on (rows, features), with statistics per member that exclude padding rows."""

    mean_weights: Tensor  # see `StackedBatch.mean_weights`; `Stack.forward` sets it in every step

    def bind_tensors(self, get_stacked: TensorLookup) -> None:
        layer = self.layers[0]
        self.weights, self.biases, self.mean, self.variance = (
            get_stacked(tensor, lambda stacked: stacked[:, None])
            for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var)
        )

    def forward(self, x: Tensor) -> Tensor:
        layer = self.layers[0]
        rows = x.reshape(len(self.weights), -1, x.shape[-1])  # (members, batch, features)
        if self.training:
            mean_weights = self.mean_weights.view(len(rows), 1, -1)
            mean = (rows * mean_weights.mT).sum(1, keepdim=True)
            rows = rows - mean
            variance = (rows * rows * mean_weights.mT).sum(1, keepdim=True)
            with torch.no_grad():
                self.mean.lerp_(mean, layer.momentum)
                self.variance.lerp_(variance / (1 - mean_weights[..., :1]), layer.momentum)  # Bessel's correction
        else:
            rows, variance = rows - self.mean, self.variance
        return torch.addcmul(self.biases, rows, self.weights / (variance + layer.eps).sqrt()).view(x.shape)


class VmapLayer(StackedLayer):
    """The fallback for any other module with parameters or buffers: `functional_call` under `torch.vmap`."""

    def bind_tensors(self, get_stacked: TensorLookup) -> None:
        layer = self.layers[0]
        named_tensors = (*layer.named_parameters(), *layer.named_buffers())
        self.tensors = {name: get_stacked(tensor) for name, tensor in named_tensors}

    def forward(self, *inputs: Tensor) -> Tensor:
        if self.layers[0].training != self.training:  # it is not a child module, so `train()` does not reach it
            self.layers[0].train(self.training)
        n_members = len(next(iter(self.tensors.values())))
        inputs_by_member = tuple(x.unflatten(0, (n_members, -1)) for x in inputs)
        return torch.vmap(self._call_member)(self.tensors, inputs_by_member).flatten(0, 1)

    def _call_member(self, tensors: dict[str, Tensor], inputs: tuple[Tensor, ...]) -> Tensor:
        """Call the layer on one member's `inputs` with that member's `tensors`."""
        return torch.func.functional_call(self.layers[0], tensors, inputs)


class BroadcastLayer(StackedLayer):
    """A module that sets `broadcasts = True`: its `forward` accepts a leading member axis, so it needs no `vmap`."""

    def bind_tensors(self, get_stacked: TensorLookup) -> None:
        layer = self.layers[0]
        shallow_copy = copy.copy(layer)
        shallow_copy._parameters = {
            name: get_stacked(parameter, lambda stacked: stacked[:, None])
            for name, parameter in layer.named_parameters()
        }
        self.batched_forward = shallow_copy.forward
        self.n_members = len(next(shallow_copy.parameters()))

    def forward(self, x: Tensor) -> Tensor:
        return self.batched_forward(x.view(self.n_members, -1, *x.shape[1:])).flatten(0, 1)


class FusedMLP(nn.Sequential):
    """A sequence of Linear, ReLU or SiLU, and Dropout that reshapes once and casts only where the dtype changes."""

    LAYER_PATTERN = re.compile("(Flatten )?(Linear (ReLU|SiLU) (Dropout )?)*Linear ")

    def __init__(self, *layers: Any) -> None:
        super().__init__(*layers)
        self.flattens = isinstance(layers[0], nn.Flatten)
        self.linears = [layer for layer in layers if isinstance(layer, StackedLinear)]
        self.operations: list[Callable[[Tensor], Tensor]] = []
        for layer in layers[1:] if self.flattens else layers:
            if isinstance(layer, StackedDropout) and self.operations[-1] is torch.relu_:
                # Dropout commutes with ReLU, and before the ReLU it can run in place.
                self.operations.insert(-1, layer.apply_inplace)
            elif isinstance(layer, nn.ReLU):
                self.operations.append(torch.relu_)
            elif isinstance(layer, StackedLinear):
                self.operations.append(layer.apply_batched)
            else:
                self.operations.append(layer.forward)

    def forward(self, x: Tensor) -> Tensor:
        n_members, d_in, _ = self.linears[0].weights.shape
        if (n_members == 1 and self.linears[0].dtype is torch.float32) or (x.ndim > 2 and not self.flattens):
            return super().forward(x)
        x = x.reshape(n_members, -1, d_in)
        for operation in self.operations:
            x = operation(x)
        return x.float().flatten(0, 1)


def stack_layers(layers: list[nn.Module], create_generators: Callable[[], list[np.random.Generator]]) -> nn.Module:
    """Build one module that replaces `layers`, the corresponding module of each member, recursing into containers.

    `create_generators` is called once per dropout layer, and returns a random generator per member.
    """
    first = layers[0]
    if type(first) is nn.Linear:
        return StackedLinear(layers)
    if type(first) is nn.Dropout:
        return StackedDropout(layers, create_generators())
    if type(first) is nn.Embedding and StackedEmbedding.supports(first):
        return StackedEmbedding(layers)
    if type(first) is nn.BatchNorm1d:
        return StackedBatchNorm(layers)
    if getattr(first, "broadcasts", False):
        return BroadcastLayer(layers)
    if [*first.parameters(recurse=False), *first.buffers(recurse=False)]:
        return VmapLayer(layers)

    container = copy.copy(first)
    container._modules = dict(first._modules)
    for name, child in first._modules.items():
        if child is not None:
            container._modules[name] = stack_layers([layer.get_submodule(name) for layer in layers], create_generators)
    child_types = "".join(f"{type(child).__name__} " for child in first._modules.values())
    if type(first).forward is nn.Sequential.forward and FusedMLP.LAYER_PATTERN.fullmatch(child_types):
        return FusedMLP(*container.children())
    return container
