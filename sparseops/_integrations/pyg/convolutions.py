"""The layers that reduce their neighbours' features with fixed weights."""

from typing import Any

import torch_geometric.nn as gnn
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric import EdgeIndex
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from sparseops._integrations.pyg.graph import as_plain, graph_of
from sparseops._integrations.pyg.layer import Layer, Pair, Size, as_pair, is_covered


def _are_weights(weights: Any, x: Tensor, edge_index: Tensor) -> bool:
    """Whether they are None, or one number like those of `x` for each edge."""
    return weights is None or (
        is_covered(weights) and weights.dtype == x.dtype and len(weights) == weights.numel() == edge_index.shape[1]
    )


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
                return graph.convolve(self.lin(x), self.bias)
            options = self.improved, self.add_self_loops, self.flow, x.dtype
            edges, weights = gcn_norm(as_plain(edges), weights, x.shape[0], *options)
            if self.cached:
                self._cached_edge_index = edges, weights
                graph = graph_of(edges, graph.sizes, graph.source)
            elif self.add_self_loops:
                graph = graph.with_loops(x.shape[0], edges)
        out = graph.reduce(self.lin(x), "sum", weights)
        return out if self.bias is None else out + self.bias


class SAGEConv(Layer, gnn.SAGEConv):  # type: ignore[misc]
    def forward(self, x: Tensor | Pair, edge_index: Any, size: Size = None) -> Tensor:
        pair = as_pair(x)
        if (graph := self._graph(pair, edge_index, size)) is None:
            return super().forward(x, edge_index, size)
        if self.project:
            pair = self.lin(pair[0]).relu(), pair[1]
        out = self.lin_l(graph.reduce(pair[0], self._reduction))
        if self.root_weight and pair[1] is not None:
            out = out + self.lin_r(pair[1])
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
        out = self.lin_rel(graph.reduce(pair[0], self._reduction, edge_weight))
        return out if pair[1] is None else out + self.lin_root(pair[1])

    def _is_special(self, edge_index: object, edge_weight: Tensor | None) -> bool:
        """Weighted extremes have no kernel. A sorted `EdgeIndex` has PyG's, with its own rules for flow and ties."""
        is_extreme = self._reduction in ("max", "min")
        if isinstance(edge_index, EdgeIndex) and edge_index.is_sorted_by_col:
            return is_extreme or self._source == 1
        return is_extreme and edge_weight is not None
