"""An ``edge_index`` as kernels read it, prepared once for as long as the tensor lives and holds the same edges."""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index

from sparseops._adapters.registry import Parts
from sparseops._adapters.torch import TORCH
from sparseops._ops.call import call
from sparseops._ops.gnn import TIED_EXTREME
from sparseops._ops.messages import GSPMM
from sparseops._ops.products import ADDMM, MATMUL
from sparseops._sparse.matrix import pattern_from
from sparseops._sparse.pattern import AnyPattern
from sparseops._sparse.values import values_from


class NodeIndexError(IndexError, ValueError):
    """An index that names no node. PyG's callers expect the first kind of error, and ours the second."""


class Graph:
    """Edges (2, n) that nobody else writes, between `sizes` nodes. Messages flow from the row `source` to the other.

    Each form is built on first use. Threads may race to store one, with finished and equal values.
    """

    def __init__(self, edges: Tensor, sizes: tuple[int, int], source: int) -> None:
        self.edges, self.sizes, self.source = edges, sizes, source
        self._forms: dict[Any, Any] = {}

    @property
    def pattern(self) -> AnyPattern:
        """Sources by destinations, in the order of the edges."""
        if "pattern" not in self._forms:
            pattern = pattern_from(Parts("coo", self.edges[0], self.edges[1], None, self.sizes), "edge_index.")
            self._forms["pattern"] = pattern.T if self.source else pattern
        return self._forms["pattern"]

    def with_loops(self, count: int, edges: Tensor | None = None) -> "Graph":
        """The edges that are not loops, and then a loop at each of the first nodes. A caller may have those already."""
        if ("loops", count) not in self._forms:
            if edges is None:
                others = self.edges[:, self.edges[0] != self.edges[1]]
                edges = torch.cat([others, torch.arange(count).expand(2, count)], 1)
            else:
                edges = as_plain(edges).clone()
            self._forms["loops", count] = Graph(edges, self.sizes, self.source)
        return self._forms["loops", count]

    def reduce(self, x: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
        """The sum, mean, max or min of each destination's sources. The first two take weights, which broadcast."""
        if weights is not None:
            return call(GSPMM, (self.pattern,), (x, weights), ("mul", reduction))
        if reduction == "sum" or (reduction == "mean" and x.ndim != 2):
            return call(GSPMM, (self.pattern,), (x, None), ("copy_lhs", reduction))
        if reduction == "mean":
            return call(MATMUL, (self.pattern.T,), (self._shares(x.dtype, symmetric=False), x))
        return call(TIED_EXTREME, (self.pattern,), (x,), (reduction,)).clone()  # The gradient needs it unchanged.

    def convolve(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """The sum of each destination's sources, each over the root of the two ends' degrees, and a bias."""
        shares = self._shares(x.dtype, symmetric=True)
        return call(ADDMM, (self.pattern.T,), (shares, x, bias), (0 if bias is None else 1, 1))

    def _shares(self, dtype: torch.dtype, *, symmetric: bool) -> Any:
        """Values that divide each edge by the number of edges into its destination, or by the root of both ends'."""
        if (dtype, symmetric) not in self._forms:
            pattern, sources, destinations = self.pattern, self.edges[self.source], self.edges[1 - self.source]
            degrees = call(GSPMM, (pattern,), (torch.ones(pattern.shape[0], dtype=dtype), None), ("copy_lhs", "sum"))
            if symmetric:
                roots = degrees.rsqrt().nan_to_num(posinf=0)
                shares = roots.index_select(0, sources) * roots.index_select(0, destinations)
            else:
                shares = degrees.reciprocal().index_select(0, destinations)
            values = values_from(shares, pattern, copy=True)
            assert values is not None
            self._forms[dtype, symmetric] = values.operand()
        return self._forms[dtype, symmetric]


class _Known(NamedTuple):
    tensor: "weakref.ref[Tensor]"  # The record goes when it does.
    edges: Tensor
    graphs: dict[tuple[tuple[int, int], int], Graph]


_known: dict[int, _Known] = {}


def as_plain(indices: Tensor) -> Tensor:
    """The ordinary tensor within one of PyG's."""
    return indices.as_tensor() if isinstance(indices, (EdgeIndex, Index)) else indices


def graph_of(edge_index: Tensor, sizes: tuple[int, int], source: int) -> Graph:
    """The edges are compared with a copy on each call, since a write through NumPy or `data` leaves no other trace."""
    edges = as_plain(edge_index)
    if TORCH.is_traced(edges):  # The traced program checks them.
        return Graph(edges, sizes, source)
    key, records = id(edge_index), _known
    known = records.get(key)
    if known is None or not known.edges.equal(edges):
        copy = edges.clone(memory_format=torch.contiguous_format)
        known = records[key] = _Known(weakref.ref(edge_index, lambda _: records.pop(key, None)), copy, {})
    if (sizes, source) not in known.graphs:
        _require_nodes(known.edges, sizes)
        known.graphs[sizes, source] = Graph(known.edges, sizes, source)
    return known.graphs[sizes, source]


def _require_nodes(edges: Tensor, sizes: tuple[int, int]) -> None:
    for row, (ids, size) in enumerate(zip(edges.numpy(), sizes, strict=True)):
        if ids.min() < 0 or ids.max() >= size:
            edge = ((ids < 0) | (ids >= size)).argmax()
            raise NodeIndexError(
                f"edge_index[{row}, {edge}] is {ids[edge]}, but the indices in that row must be in [0, {size}), "
                "the range of its nodes"
            )
