"""The graph of a layer's call. Its sources send messages to its destinations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparseops._adapters.torch import TORCH, numpy_dtype
from sparseops._adapters.torch_private import is_in_forward_mode, is_transforming
from sparseops._adapters.torch_tracing import is_exporting
from sparseops._backends.dispatch import backend_of
from sparseops._backends.interface import EXTREMES
from sparseops._backends.layout import contiguous
from sparseops._integrations.torch import routes
from sparseops._integrations.torch.index_cache import Prepared, prepared_in
from sparseops._integrations.torch.operators import run_on_tensors
from sparseops._integrations.torch.patterns import UNCAPTURED, tensor_pattern
from sparseops._ops.gnn import TIED_EXTREME
from sparseops._ops.messages import GSPMM
from sparseops._ops.operation import Operation
from sparseops._ops.products import ADDMM, MATMUL
from sparseops._sparse.pattern import AnyPattern, Entries, Pattern
from sparseops._sparse.values import Owned

# With a larger share of the destinations in use, leaving out the rest saves less than padding the result costs.
_WORTH_TRIMMING = 0.75
# With fewer numbers, a pass to add the bias costs less than the checks of `addmm`, which the CPU does not replay.
_WORTH_FUSING_BIAS = 1 << 17


class NodeIndexError(IndexError, ValueError):
    """An index that names no node. PyG's callers expect an IndexError, and ours a ValueError."""


class Graph(ABC):
    """A graph with the operations that layers need. Its indices are either checked and cached, or being traced."""

    def __init__(self, pattern: AnyPattern) -> None:
        self.pattern = pattern  # Sources by destinations, in the order of the edges.

    @abstractmethod
    def with_loops(self, count: int, ends: Sequence[Tensor] | None = None, *, is_exact: bool = True) -> "Graph":
        """The graph with its edges that are not loops, followed by a loop at each of the first `count` nodes.

        A caller that has those edges' `ends` must pass them: a tracer cannot tell that it has counted them twice.
        Unless `is_exact`, the old loops may stay as edges into one more destination.
        """

    @abstractmethod
    def product(self, x: Tensor, norm: str, bias: Tensor | None = None, *, is_result: bool = False) -> Tensor:
        """At each destination, the sum of its sources' rows of `x`, weighted by degrees, plus `bias`.

        `x` is a float32 or float64 matrix. `norm` is "sum" (no weights), "mean", "symmetric" (divided by the roots of
        both ends' degrees) or "looped" (symmetric, after `with_loops` at every node). With `is_result` the sum may be
        what the layer returns, so `allocator` supplies its memory.
        """

    def run(self, operation: Operation, operands: Sequence[Any], options: Sequence[Any] = ()) -> Any:
        """Run `operation` on the graph's pattern. Autocast leaves it alone, as it does PyG's gathers and sums."""
        return routes.run(operation.name, (self.pattern,), operands, options)

    def trimmed(self) -> "Graph":
        """The graph, perhaps without its last destinations if they have no edges, as in a sampled batch's last hop."""
        return self

    def reduce(self, x: Tensor, reduction: str, weights: Tensor | None = None, *, is_result: bool = False) -> Tensor:
        """The sum, mean, max or min of `x` over each destination's sources.

        A sum or a mean may have `weights` for the edges, of the rank of `x`. See `product` for `is_result`.
        """
        if reduction in EXTREMES:
            wide = x if x.element_size() > 2 else x.float()
            new_result = self.allocator(wide) if is_result else None
            return routes.run(TIED_EXTREME.name, (self.pattern,), (wide,), (reduction,), new_result).to(x.dtype)
        if weights is None and x.ndim == 2 and x.element_size() > 2:
            return self.product(x, reduction, is_result=is_result)
        options = "copy_lhs" if weights is None else "mul", reduction
        new_result = self.allocator(x, weights) if is_result else None
        return routes.run(GSPMM.name, (self.pattern,), (x, weights), options, new_result)

    def allocator(self, x: Tensor, other: Tensor | None = None) -> Callable[[], Tensor] | None:
        """A function that makes a tensor for a result which the user may resize. None if any result can be resized.

        The tensor has a row for each destination, like those of `x` broadcast with `other`: edge weights or a bias.
        """
        return None


class PreparedGraph(Graph):
    """A graph on indices that have been checked, and that nobody else writes.

    Each form is built on first use. Threads may race to store one, with finished and equal values.
    """

    pattern: Pattern

    def __init__(self, pattern: Pattern) -> None:
        super().__init__(pattern)
        self._forms: dict[Any, Any] = {}

    def with_loops(self, count: int, ends: Sequence[Tensor] | None = None, *, is_exact: bool = True) -> "PreparedGraph":
        if ("loops", count) not in self._forms:
            self._forms["loops", count] = self._on(self._looped_ends(count), self.pattern.shape)
        return self._forms["loops", count]

    def product(self, x: Tensor, norm: str, bias: Tensor | None = None, *, is_result: bool = False) -> Tensor:
        pattern, weights = self.matrix(norm, x.dtype)
        new_result = self.allocator(x, bias) if is_result else None
        if bias is None:
            return routes.run(MATMUL.name, (pattern.T,), (weights, x), (), new_result)
        return routes.run(ADDMM.name, (pattern.T,), (weights, x, bias), (1.0, 1.0), new_result)

    def matrix(self, norm: str, dtype: torch.dtype) -> tuple[Pattern, Owned | None]:
        """The pattern, sources by destinations, and the weights of its edges for one of `product`'s norms."""
        if norm == "looped":
            return self.with_loops(self.pattern.shape[0]).matrix("symmetric", dtype)
        if norm != "sum" and (norm, dtype) not in self._forms:
            self._forms[norm, dtype] = Owned(self._weights(norm == "symmetric", dtype), TORCH, self.pattern.plans)
        return self.pattern, self._forms.get((norm, dtype))

    def _on(self, ends: Sequence[Any], shape: tuple[int, int]) -> "PreparedGraph":
        return type(self)(Pattern(Entries((ends[0], ends[1]), shape, compressed=False, kept=True)))

    def _looped_ends(self, count: int) -> Sequence[Any]:
        ends = _looped([TORCH.wrap(each) for each in self.pattern.arrays], count)
        return [TORCH.view(each.contiguous(), "edge_index") for each in ends]

    def _weights(self, is_symmetric: bool, dtype: torch.dtype) -> Any:
        sources, destinations = (TORCH.wrap(each) for each in self.pattern.arrays)
        ones = destinations.new_ones(len(destinations))
        degrees = ones.new_zeros(self.pattern.shape[1]).index_add_(0, destinations, ones).to(dtype)
        inverses = (degrees.rsqrt() if is_symmetric else degrees.reciprocal()).nan_to_num(posinf=0)
        weights = inverses[sources] * inverses[destinations] if is_symmetric else inverses[destinations]
        return TORCH.view(weights, "the weights")


class _HostGraph(PreparedGraph):
    """A prepared graph on the CPU. It builds its forms with NumPy, whose calls cost far less than PyTorch's."""

    def product(self, x: Tensor, norm: str, bias: Tensor | None = None, *, is_result: bool = False) -> Tensor:
        if bias is not None and x.numel() < _WORTH_FUSING_BIAS:
            return super().product(x, norm) + bias
        return super().product(x, norm, bias, is_result=is_result)

    def allocator(self, x: Tensor, other: Tensor | None = None) -> Callable[[], Tensor]:
        features, dtype = x.shape[1:], x.dtype
        if other is not None:
            features = tuple(map(max, features, other.shape[1:])) if other.ndim == x.ndim else features
            dtype = dtype if other.dtype == dtype else torch.promote_types(dtype, other.dtype)
        return partial(x.new_empty, (self.pattern.shape[1], *features), dtype=dtype)

    def trimmed(self) -> Graph:
        if "trimmed" not in self._forms:
            ends: Any = self.pattern.arrays
            (sources, destinations), reached = self.pattern.shape, int(ends[1].max()) + 1
            pays = reached <= _WORTH_TRIMMING * destinations
            self._forms["trimmed"] = self._on(ends, (sources, reached)) if pays else None
        return self._forms["trimmed"] or self

    def _looped_ends(self, count: int) -> Sequence[Any]:
        ends: Any = self.pattern.arrays
        is_kept, loops = ends[0] != ends[1], np.arange(count, dtype=ends[0].dtype)
        return [np.concatenate([each, loops]) for each in (ends if is_kept.all() else [end[is_kept] for end in ends])]

    def _weights(self, is_symmetric: bool, dtype: torch.dtype) -> Any:
        ends: Any = self.pattern.arrays
        degrees = np.bincount(ends[1], minlength=self.pattern.shape[1])
        inverses: Any = np.zeros(len(degrees), numpy_dtype(dtype, "x"))
        np.divide(1, np.sqrt(degrees) if is_symmetric else degrees, out=inverses, where=degrees > 0)
        return inverses.take(ends[0]) * inverses.take(ends[1]) if is_symmetric else inverses.take(ends[1])


class _TracedGraph(Graph):
    """A graph whose indices cannot be read now. The traced program's operators find it in the cache on each run."""

    def __init__(self, sources: Tensor, destinations: Tensor, shape: tuple[int, int]) -> None:
        super().__init__(tensor_pattern(sources, destinations, "coo", shape))
        self._ends = sources, destinations

    def with_loops(self, count: int, ends: Sequence[Tensor] | None = None, *, is_exact: bool = True) -> Graph:
        (sources, destinations), shape = self._ends, self.pattern.shape
        if ends is None and not is_exact:  # The number of edges is then known, so a compiler need not stop to count.
            loops = torch.arange(count, device=sources.device)
            diverted = destinations.masked_fill(sources == destinations, shape[1])
            return _TracedGraph(torch.cat([sources, loops]), torch.cat([diverted, loops]), (shape[0], shape[1] + 1))
        sources, destinations = _looped(self._ends, count) if ends is None else ends
        return _TracedGraph(sources, destinations, shape)

    def product(self, x: Tensor, norm: str, bias: Tensor | None = None, *, is_result: bool = False) -> Tensor:
        if _is_compiling_only():
            out = _cached_product(x, *self._ends, *self.pattern.shape, norm, False)
        elif norm in ("sum", "mean"):
            out = self.run(GSPMM, (x, None), ("copy_lhs", norm))
        else:
            graph = self.with_loops(x.shape[0]) if norm == "looped" else self
            roots = graph.product(x.new_ones(x.shape[0], 1), "sum").rsqrt().nan_to_num(posinf=0)
            out = graph.product(x * roots, "sum") * roots
        return out if bias is None else out + bias


def graph_of(sources: Tensor, destinations: Tensor, shape: tuple[int, int]) -> Graph | None:
    """The graph of edges from `sources` to `destinations`, cached if possible. None if an index names no node."""
    if TORCH.is_traced(destinations):
        # `torch.jit.trace` gives sizes as tensors, but records an operator's as constants.
        rows, columns = (int(each) if isinstance(each, Tensor) else each for each in shape)
        return _TracedGraph(sources, destinations, (rows, columns))
    prepared = prepared_if_valid(sources, destinations, "coo", shape)
    return None if prepared is None else _graph_in(prepared)


def prepared_if_valid(first: Tensor, second: Tensor, format: str, shape: tuple[int, int]) -> Prepared | None:
    """The cache's record of a pattern. None if an index names no node, which is for the caller or PyG to report."""
    try:
        return prepared_in(first, second, format, shape)
    except ValueError:
        if (format != "coo" or first_outside(first, shape[0]) < 0) and first_outside(second, shape[1]) < 0:
            raise
        return None


def first_outside(index: Tensor, nodes: int) -> int:
    """The position of the first index that names no node, or -1."""
    dense = TORCH.view(index, "the indices")
    return backend_of(dense.device).pattern.first_outside(contiguous(dense, dense.dtype), nodes)


def raise_node_index_error(ends: Sequence[Tensor], shape: tuple[int, int], source_row: int) -> None:
    """Raise for the first index in `ends`, the sources and the destinations, that names no node.

    The message places it in an `edge_index` whose row `source_row` holds the sources.
    """
    for index, nodes, row in zip(ends, shape, (source_row, 1 - source_row), strict=True):
        if (place := first_outside(index, nodes)) >= 0:
            value = int(index[place])
            raise NodeIndexError(
                f"edge_index[{row}, {place}] is {value}, but it must be in [0, {nodes}) to name a node"
            )


def is_autocasting(x: Tensor) -> bool:
    """Whether autocast is on for the device of `x`."""
    return torch.is_autocast_enabled("cpu" if x.is_cpu else "cuda")


def _graph_in(prepared: Prepared) -> PreparedGraph:
    kind = _HostGraph if prepared.pattern.device == "cpu" else PreparedGraph
    if kind not in prepared.derived:
        prepared.derived[kind] = kind(prepared.pattern)
    return prepared.derived[kind]


def _looped(ends: Sequence[Tensor], count: int) -> Sequence[Tensor]:
    edges = torch.stack(tuple(ends))
    loops = torch.arange(count, dtype=edges.dtype, device=edges.device).expand(2, count)
    return torch.cat([edges[:, edges[0] != edges[1]], loops], 1).unbind()


def _is_compiling_only() -> bool:
    """Whether `torch.compile` traces the caller, for a program that is neither saved nor transformed."""
    is_compiling = torch.compiler.is_dynamo_compiling() and not is_exporting()
    return is_compiling and not is_transforming() and not is_in_forward_mode()


@torch.library.custom_op("sparseops::graph_product", mutates_args=(), **UNCAPTURED)
def _cached_product(
    x: Tensor, sources: Tensor, destinations: Tensor, rows: int, columns: int, norm: str, is_transposed: bool
) -> Tensor:
    """`Graph.product` or its transpose as one operator, so that a compiled model reuses the loops and the weights."""
    pattern, weights = _graph_in(prepared_in(sources, destinations, "coo", (rows, columns))).matrix(norm, x.dtype)
    return run_on_tensors(MATMUL, (pattern if is_transposed else pattern.T,), (weights, x), ())


@_cached_product.register_fake
def _(x: Tensor, _: Tensor, __: Tensor, rows: int, columns: int, norm: str, is_transposed: bool) -> Tensor:
    return x.new_empty(rows if is_transposed else columns, x.shape[1])


def _save_graph(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:3])
    ctx.options = *inputs[3:6], not inputs[6]


def _product_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _cached_product(grad, *ctx.saved_tensors, *ctx.options), *[None] * 6


_cached_product.register_autograd(_product_gradient, setup_context=_save_graph)
