"""The layers that reduce their neighbours' features with fixed weights."""

from typing import Any

import torch_geometric.nn as gnn
from torch import Tensor
from torch.nn.functional import linear, normalize
from torch_geometric import EdgeIndex
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from sparseops._adapters.torch import TORCH
from sparseops._integrations.pyg.graph import Graph
from sparseops._integrations.pyg.indices import as_plain, ends_of, graph_of
from sparseops._integrations.pyg.layer import (
    Layer,
    Pair,
    Size,
    as_pair,
    is_covered,
    is_on_edges,
    is_plain_linear,
    padded,
)


def _are_weights(weights: Any, x: Tensor, edge_index: Tensor) -> bool:
    """Whether they are None, or one number like those of `x` for each edge."""
    return weights is None or (
        is_covered(weights, edge_index)
        and weights.dtype == x.dtype
        and is_on_edges(weights, edge_index)
        and weights.shape[1:] in ((), (1,))
    )


def _combined(graph: Graph, pair: Pair, linears: Pair, reduction: str, weights: Tensor | None = None) -> Tensor:
    """One linear layer of each destination's reduced sources, plus the other of itself, if it has both."""
    on_sources, on_root = linears
    has_root = on_root is not None and pair[1] is not None
    if not (is_plain_linear(on_sources) and (not has_root or (is_plain_linear(on_root) and on_root.bias is None))):
        out = on_sources(graph.reduce(pair[0], reduction, weights))
        return out + on_root(pair[1]) if has_root else out
    bias = on_sources.bias
    out = linear(graph.trimmed().reduce(pair[0], reduction, weights), on_sources.weight, bias)
    out = padded(out, graph.pattern.shape[1], bias)
    return _plus_product(out, pair[1], on_root.weight.T) if has_root else out


def _plus_product(out: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """In place, which saves a pass over the result, unless a transform may need it to grow an axis."""
    return out.addmm(x, weight) if TORCH.is_traced(out) else out.addmm_(x, weight)


class GCNConv(Layer, gnn.GCNConv):  # type: ignore[misc]
    _cached_edge_index: tuple[Tensor, Tensor] | None

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        cache = self._cached_edge_index if self.normalize and isinstance(edge_index, Tensor) else None
        edges, weights = (edge_index, edge_weight) if cache is None else cache
        graph = self._graph((x, x), edges) if self._reduction == "sum" else None
        if graph is None or not _are_weights(weights, x, edges):
            return super().forward(x, edge_index, edge_weight)
        if self.normalize and cache is None:
            if weights is None and not self.improved and not self.cached:
                graph = graph.with_loops(x.shape[0]) if self.add_self_loops else graph
                return self._with_bias(graph.convolve(self.lin(x)))
            options = self.improved, self.add_self_loops, self.flow, x.dtype
            edges, weights = gcn_norm(as_plain(edges), weights, x.shape[0], *options)
            if self.cached:
                self._cached_edge_index = edges, weights
                graph = graph_of(edges, graph.pattern.shape, self._source)
            elif self.add_self_loops:
                graph = graph.with_loops(x.shape[0], ends_of(edges, self._source))
        return self._with_bias(graph.reduce(self.lin(x), "sum", weights))


class SAGEConv(Layer, gnn.SAGEConv):  # type: ignore[misc]
    def forward(self, x: Tensor | Pair, edge_index: Any, size: Size = None) -> Tensor:
        pair = as_pair(x)
        if (graph := self._graph(pair, edge_index, size)) is None:
            return super().forward(x, edge_index, size)
        if self.project:
            pair = self.lin(pair[0]).relu(), pair[1]
        out = _combined(graph, pair, (self.lin_l, self.lin_r if self.root_weight else None), self._reduction)
        return normalize(out, dim=-1) if self.normalize else out


class GINConv(Layer, gnn.GINConv):  # type: ignore[misc]
    def forward(self, x: Tensor | Pair, edge_index: Any, size: Size = None) -> Tensor:
        pair = as_pair(x)
        if (graph := self._graph(pair, edge_index, size)) is None:
            return super().forward(x, edge_index, size)
        out = graph.reduce(pair[0], self._reduction)
        return self.nn(out if pair[1] is None else out.addcmul(pair[1], 1 + self.eps))


class GraphConv(Layer, gnn.GraphConv):  # type: ignore[misc]
    def forward(
        self, x: Tensor | Pair, edge_index: Any, edge_weight: Tensor | None = None, size: Size = None
    ) -> Tensor:
        pair = as_pair(x)
        graph = None if self._is_special(edge_index, edge_weight) else self._graph(pair, edge_index, size)
        if graph is None or not _are_weights(edge_weight, pair[0], edge_index):
            return super().forward(x, edge_index, edge_weight, size)
        return _combined(graph, pair, (self.lin_rel, self.lin_root), self._reduction, edge_weight)

    def _is_special(self, edge_index: object, edge_weight: Tensor | None) -> bool:
        """Weighted extremes have no kernel. A sorted `EdgeIndex` has PyG's, with its own rules for flow and ties."""
        is_extreme = self._reduction in ("max", "min")
        if isinstance(edge_index, EdgeIndex) and edge_index.is_sorted_by_col:
            return is_extreme or self._source == 1
        return is_extreme and edge_weight is not None
