"""The layers that weigh their neighbours by attention."""

from typing import Any

import torch
import torch_geometric.nn as gnn
from torch import Tensor
from torch.nn.functional import dropout
from torch_geometric.utils import add_self_loops, remove_self_loops

from sparseops._integrations.pyg.graph import Graph
from sparseops._integrations.pyg.indices import ends_of
from sparseops._integrations.pyg.layer import Layer, Pair, Size, as_pair, is_plain_linear, padded
from sparseops._ops.attention import ATTENTION
from sparseops._ops.call import call
from sparseops._ops.gnn import ADDITIVE_WEIGHTS
from sparseops._ops.messages import GSDDMM, GSPMM
from sparseops._ops.softmax import EDGE_SOFTMAX


class _Attention(Layer):
    def _in_heads(self, linear: Any, x: Tensor) -> Tensor:
        return linear(x).view(-1, self.heads, self.out_channels)

    def _joined(self, heads: Tensor) -> Tensor:
        return heads.flatten(1) if self.concat else heads.mean(1)

    def _dropped(self, weights: Tensor) -> Tensor:
        """The same draws as PyG makes, since the edges are in the same order."""
        return dropout(weights, self.dropout) if self.training and self.dropout else weights


class _Additive(_Attention):
    """What GAT and GATv2 do alike."""

    def _looped(
        self, graph: Graph, count: int, edge_index: Tensor, edge_attr: Tensor | None, returns_edges: bool | None
    ) -> tuple[Graph, Tensor, Tensor | None]:
        """The graph and the attributes with the layer's self-loops, and `edge_index` too if it will be returned."""
        if edge_attr is not None and edge_attr.ndim == 1:
            edge_attr = edge_attr.unsqueeze(1)
        if not self.add_self_loops:
            return graph, edge_index, edge_attr
        if edge_attr is None and not returns_edges:
            return graph.with_loops(count), edge_index, None
        edge_index, edge_attr = add_self_loops(*remove_self_loops(edge_index, edge_attr), self.fill_value, count)
        return graph.with_loops(count, ends_of(edge_index, self._source)), edge_index, edge_attr

    def _attend(self, graph: Graph, terms: Pair, values: Tensor, root: Tensor | None) -> tuple[Tensor, Tensor]:
        """The layer's output and weights, from the operands of `ADDITIVE_WEIGHTS`."""
        weights = self._dropped(call(ADDITIVE_WEIGHTS, (graph.pattern,), terms, (float(self.negative_slope),)))
        out = self._joined(graph.reduce(values, "sum", weights.unsqueeze(2)))
        if self.res is not None and root is not None:
            out = out + self.res(root)
        return self._with_bias(out), weights


def _head_dots(x: Tensor, *vectors: Tensor) -> Tensor:
    """Those of x, (n, heads, width), with vectors of (1, heads, width): (n, vectors, heads, 1), in one product."""
    heads = x.shape[1]
    blocks = torch.cat(vectors).unsqueeze(1) * torch.eye(heads, dtype=x.dtype, device=x.device).unsqueeze(2)
    return (x.flatten(1) @ blocks.view(len(vectors) * heads, -1).T).view(-1, len(vectors), heads, 1)


class GATConv(_Additive, gnn.GATConv):  # type: ignore[misc]
    def forward(
        self,
        x: Tensor | Pair,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        pair = as_pair(x)
        if self._reduction != "sum" or (graph := self._graph(pair, edge_index, size)) is None:
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        count = min(size or [each.shape[0] for each in pair if each is not None])
        graph, edge_index, edge_attr = self._looped(graph, count, edge_index, edge_attr, return_attention_weights)
        values, scores = self._on_nodes(pair, graph.pattern.shape[1])
        on_edges = None
        if edge_attr is not None and self.lin_edge is not None:
            on_edges = _head_dots(self._in_heads(self.lin_edge, edge_attr), self.att_edge)[:, 0]
        terms = *scores, on_edges, scores[0].new_ones(self.heads, 1)
        out, weights = self._attend(graph, terms, values, pair[1])
        return (out, (edge_index, weights)) if return_attention_weights else out

    def _on_nodes(self, pair: Pair, destinations: int) -> tuple[Tensor, Pair]:
        """The sources' features in heads, and each side's terms of the scores."""
        values = self._in_heads(self.lin_src if self.lin is None else self.lin, pair[0])
        if self.lin is not None and pair[1] is pair[0]:
            return values, _head_dots(values, self.att_src, self.att_dst).unbind(1)
        scores = _head_dots(values, self.att_src)[:, 0]
        if pair[1] is None:
            return values, (scores, scores.new_zeros(destinations, self.heads, 1))
        queries = self._in_heads(self.lin_dst if self.lin is None else self.lin, pair[1])
        return values, (scores, _head_dots(queries, self.att_dst)[:, 0])


class GATv2Conv(_Additive, gnn.GATv2Conv):  # type: ignore[misc]
    def forward(
        self,
        x: Tensor | Pair,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        pair = as_pair(x)
        is_valid = pair[1] is not None and (edge_attr is None or self.lin_edge is not None)
        if self._reduction != "sum" or not is_valid or (graph := self._graph(pair, edge_index)) is None:
            return super().forward(x, edge_index, edge_attr, return_attention_weights)
        count = min(graph.pattern.shape)
        graph, edge_index, edge_attr = self._looped(graph, count, edge_index, edge_attr, return_attention_weights)
        key = self._in_heads(self.lin_l, pair[0])
        query = key if self.share_weights and pair[1] is pair[0] else self._in_heads(self.lin_r, pair[1])
        on_edges = None if edge_attr is None else self._in_heads(self.lin_edge, edge_attr)
        out, weights = self._attend(graph, (key, query, on_edges, self.att.squeeze(0)), key, pair[1])
        return (out, (edge_index, weights)) if return_attention_weights else out


class TransformerConv(_Attention, gnn.TransformerConv):  # type: ignore[misc]
    def forward(
        self,
        x: Tensor | Pair,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        pair, returns_weights = as_pair(x), isinstance(return_attention_weights, bool)  # PyG does so for False too.
        is_valid = pair[1] is not None and (edge_attr is None) == (self.lin_edge is None)
        if self._reduction != "sum" or not is_valid or (graph := self._graph(pair, edge_index)) is None:
            return super().forward(x, edge_index, edge_attr, return_attention_weights)
        whole, graph = graph, graph.trimmed() if is_plain_linear(self.lin_query) else graph
        query = self._in_heads(self.lin_query, pair[1] if graph is whole else pair[1][: graph.pattern.shape[1]])
        key, value = self._in_heads(self.lin_key, pair[0]), self._in_heads(self.lin_value, pair[0])
        if edge_attr is None and not returns_weights and not (self.training and self.dropout):
            heads, weights = call(ATTENTION, (graph.pattern,), (query, key, value, None), (None,)), None
        else:
            heads, weights = self._by_edges(graph, query, key, value, edge_attr)
        out = self._with_root(padded(self._joined(heads), pair[1].shape[0]), pair[1])
        return (out, (edge_index, weights)) if returns_weights else out

    def _by_edges(
        self, graph: Graph, query: Tensor, key: Tensor, value: Tensor, edge_attr: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The heads' results, and their weights before dropout. An edge's attributes add to its key and its value."""
        patterns, query = (graph.pattern,), query * self.out_channels**-0.5
        scores = call(GSDDMM, patterns, (key, query), ("dot", "u", "v"))
        if edge_attr is not None:
            edge_attr = self._in_heads(self.lin_edge, edge_attr)
            scores = scores + call(GSDDMM, patterns, (edge_attr, query), ("dot", "e", "v"))
        weights = call(EDGE_SOFTMAX, patterns, (scores,))
        kept = self._dropped(weights)
        heads = graph.reduce(value, "sum", kept)
        if edge_attr is not None:
            heads = heads + call(GSPMM, patterns, (None, edge_attr * kept), ("copy_rhs", "sum"))
        return heads, weights.squeeze(2)

    def _with_root(self, out: Tensor, x: Tensor) -> Tensor:
        if not self.root_weight:
            return out
        root = self.lin_skip(x)
        if self.lin_beta is None:
            return out + root
        return out.lerp(root, self.lin_beta(torch.cat([out, root, out - root], -1)).sigmoid())
