"""Messages that have not been formed: rows of node features that are yet to be gathered, perhaps times weights."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from sparseops._adapters.torch import TORCH
from sparseops._adapters.torch_private import is_in_forward_mode
from sparseops._backends.interface import EXTREMES
from sparseops._integrations.pyg.extremes import WeightedExtreme
from sparseops._integrations.pyg.graph import Graph
from sparseops._integrations.pyg.scope import FLOATS, FULL_FLOATS, is_plain, is_surely
from sparseops._ops.call import call
from sparseops._ops.groups import GATHER

# With fewer numbers in the result, our gather's overhead exceeds what it saves.
_LARGE_GATHER = 2_000_000
_LARGEST_FLOAT32 = torch.finfo(torch.float32).max
_MULTIPLICATIONS = (Tensor.mul, Tensor.__mul__, Tensor.__rmul__, torch.mul)


class Rows:
    """The value ``(x.index_select(axis, index) * weights).view(shape)``, for one layer's call.

    Its operands are not copied, so only a `message` that is known to write nothing is given one in place of a tensor.
    Such a `message` may reshape and multiply it. Any other use forms the tensor anew, as when another thread turns the
    switch off before the aggregation. `torch.compile` traces this class.
    """

    def __init__(self, layer: Any, x: Tensor, index: Tensor, axis: int, is_on_destinations: bool = False) -> None:
        self.layer, self.x, self.index, self.axis = layer, x, index, axis
        self.is_on_destinations = is_on_destinations  # A guess, on which only speed depends.
        self.weights: Tensor | None = None  # With the rank of `x`, and all the edges along `axis`.
        self.shape: tuple[int, ...] = (*x.shape[:axis], index.shape[0], *x.shape[axis + 1 :])
        self.dtype = x.dtype
        self.is_reshaped = False  # Whether `shape` differs from that of the product.

    @property
    def width(self) -> int:
        """How many numbers each edge's message has."""
        return prod(self.shape[: self.axis] + self.shape[self.axis + 1 :])

    def on(self, x: Tensor) -> "Rows":
        """A gather from the features `x` by the same index, with no weights."""
        return Rows(self.layer, x, self.index, self.axis, self.is_on_destinations)

    def times(self, factor: Any) -> "Rows | None":
        """The messages times a number, or times a tensor that has an entry for each edge. None for any other factor."""
        if isinstance(factor, (int, float)):
            if is_surely(abs(factor) > _LARGEST_FLOAT32):  # A product becomes infinite, but `new_full` would raise.
                return None
            factor = self.x.new_full((), factor, dtype=torch.promote_types(self.dtype, torch.float32))
        if self.is_reshaped or not is_plain(factor) or factor.ndim > len(self.shape):
            return None
        if factor.ndim == 0 and factor.dtype != self.dtype == torch.float16:  # PyTorch does not narrow the number.
            return None
        if factor.layout != torch.strided or factor.device != self.x.device or factor.is_complex():
            return None
        is_promoting = factor.ndim > 0 and factor.dtype in FLOATS
        dtype = torch.promote_types(self.dtype, factor.dtype) if is_promoting else self.dtype
        sizes = [*[1] * (len(self.shape) - factor.ndim), *factor.shape]
        if factor.ndim != len(self.shape):
            factor = factor.reshape(sizes)
        if is_surely(factor.numel() == 1):
            sizes[self.axis] = self.shape[self.axis]
            factor = factor.expand(sizes)
        shape = _broadcast(self.shape, sizes)
        if shape is None or not is_surely(sizes[self.axis] == self.shape[self.axis]):
            return None
        factor = factor if factor.dtype == dtype else factor.to(dtype)
        return self._with(factor if self.weights is None else self.weights * factor, shape, dtype, False)

    def reshaped(self, sizes: Sequence[Any]) -> "Rows | None":
        """The rows with their features in another shape. None if the sizes would mix edges, or do not fit."""
        sizes = list(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)) else sizes)
        if self.axis or len(sizes) < 2 or not all(isinstance(each, (int, torch.SymInt)) for each in sizes):
            return None
        edges, width = self.shape[0], self.width
        has_edges = is_surely(sizes[0] == edges)
        if has_edges and -1 in sizes[1:] and (others := -prod(sizes[1:])) > 0:
            sizes[sizes.index(-1)] = width // others
        if not (has_edges or is_surely(sizes[0] == -1)) or min(sizes[1:]) < 1 or prod(sizes[1:]) != width:
            return None
        if self.weights is None:
            return self.on(self.x.reshape(self.x.shape[0], *sizes[1:]))
        return self._with(self.weights, (edges, *sizes[1:]), self.dtype, True)

    def can_reduce(self, reduction: str) -> bool:
        """Whether `reduced` can run. A weighted max or min has no gradient under a tracer or in half precision."""
        if self.weights is None or reduction in ("sum", "mean"):
            return True
        is_traced = TORCH.is_traced(self.x) or is_in_forward_mode()
        return not is_traced and self.dtype in FULL_FLOATS

    def reduced(self, graph: Graph, reduction: str, is_shared: bool = False) -> Tensor:
        """The sum, mean, max or min of the messages at each destination of a graph whose sources are `index`.

        `is_shared` says that the layer holds `x` too, and may write to it before the backward pass, as PyG lets it.
        """
        x, weights = self.x if self.x.dtype == self.dtype else self.x.to(self.dtype), self.weights
        is_weighed = weights is not None and weights.requires_grad
        if is_shared and torch.is_grad_enabled() and (is_weighed or (x.requires_grad and reduction in EXTREMES)):
            x = x.clone()
        if self.axis:
            x, weights = x.movedim(self.axis, 0), None if weights is None else weights.movedim(self.axis, 0)
        if weights is not None and reduction in EXTREMES:
            out = WeightedExtreme.apply(graph.pattern, reduction, x, weights)
        else:
            out = graph.reduce(x, reduction, weights, is_result=True)
        if self.axis:
            return out.movedim(0, self.axis).contiguous()
        return out.view(out.shape[0], *self.shape[1:]) if self.is_reshaped else out

    def formed(self) -> Tensor:
        """The messages as an ordinary tensor, gathered as PyG would, with its errors for a bad index."""
        if torch.compiler.is_compiling():
            rows = self.x.index_select(self.axis, self.index)
        else:
            rows = self.layer._index_select_safe(self.x, self.index)
        rows = rows if self.weights is None else rows * self.weights
        return rows.reshape(self.shape) if self.is_reshaped else rows

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def view(self, *sizes: Any, **options: Any) -> "Rows | Tensor":
        return self.reshaped(sizes) or self.formed().view(*sizes, **options)

    def reshape(self, *sizes: Any, **options: Any) -> "Rows | Tensor":
        return self.reshaped(sizes) or self.formed().reshape(*sizes, **options)

    def unsqueeze(self, dim: int) -> "Rows | Tensor":
        return self.reshaped(unsqueezed(self.shape, dim)) or self.formed().unsqueeze(dim)

    def __getitem__(self, key: Any) -> Tensor:
        return self.formed()[key]

    def __mul__(self, other: Any) -> "Rows | Tensor":
        if isinstance(other, Rows):
            if other.width > self.width:
                return other * self.formed()
            other = other.formed()
        return self.times(other) or self.formed() * other

    __rmul__ = __mul__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.formed(), name)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if function in _MULTIPLICATIONS and len(args) == 2 and not kwargs:
            return args[0].__mul__(args[1]) if isinstance(args[0], Rows) else args[1].__mul__(args[0])
        return function(*[each.formed() if isinstance(each, Rows) else each for each in args], **(kwargs or {}))

    def _with(self, weights: Tensor, shape: tuple[int, ...], dtype: torch.dtype, is_reshaped: bool) -> "Rows":
        rows = self.on(self.x)
        rows.weights, rows.shape, rows.dtype, rows.is_reshaped = weights, shape, dtype, is_reshaped
        return rows


def gather(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """``x.index_select(axis, index)`` for an index that is in range. Ours has the faster backward pass."""
    is_ours = axis == 0 and is_surely(index.shape[0] * prod(x.shape[1:]) >= _LARGE_GATHER)
    return call(GATHER, (), (x, index)) if is_ours else x.index_select(axis, index)


def unsqueezed(shape: Sequence[int], dim: int) -> tuple[int, ...]:
    """`shape` with an axis of length 1 inserted at `dim`; or () if that would be the first axis, or out of range."""
    place = dim + len(shape) + 1 if dim < 0 else dim
    return (*shape[:place], 1, *shape[place:]) if 0 < place <= len(shape) else ()


def _broadcast(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...] | None:
    """The broadcast of two shapes of one rank, if they have one and it is not empty."""
    shape = []
    for one, other in zip(first, second, strict=True):
        if is_surely(other == 0) or not (is_surely(one == other) or is_surely(one == 1) or is_surely(other == 1)):
            return None
        shape.append(other if is_surely(one == 1) else one)
    return tuple(shape)
