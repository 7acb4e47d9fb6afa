"""The layers that weigh their neighbours by attention."""

from typing import Any

import torch
import torch_geometric.nn as gnn
from torch import Tensor
from torch.nn.functional import dropout, linear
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
    def _in_heads(self, x: Tensor) -> Tensor:
        return x.view(-1, self.heads, self.out_channels)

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
        if self._reduction != "sum" or (graph := self._graph(pair, edge_index, size, edge_attr)) is None:
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        count = min(size or [each.shape[0] for each in pair if each is not None])
        graph, edge_index, edge_attr = self._looped(graph, count, edge_index, edge_attr, return_attention_weights)
        values, scores = self._on_nodes(pair, graph.pattern.shape[1])
        on_edges = None
        if edge_attr is not None and self.lin_edge is not None:
            [on_edges] = self._scores(self.lin_edge, edge_attr, self.att_edge)
        terms = *scores, on_edges, scores[0].new_ones(self.heads, 1)
        out, weights = self._attend(graph, terms, values, pair[1])
        return (out, (edge_index, weights)) if return_attention_weights else out

    def _on_nodes(self, pair: Pair, destinations: int) -> tuple[Tensor, Pair]:
        """The sources' features in heads, and each side's terms of the scores."""
        on_sources, on_destinations = (self.lin_src, self.lin_dst) if self.lin is None else (self.lin, self.lin)
        if self.lin is not None and pair[1] is pair[0]:
            values, *scores = self._scores(self.lin, pair[0], self.att_src, self.att_dst, with_features=True)
            return values, scores
        values, first = self._scores(on_sources, pair[0], self.att_src, with_features=True)
        if pair[1] is None:
            return values, (first, first.new_zeros(destinations, self.heads, 1))
        return values, (first, *self._scores(on_destinations, pair[1], self.att_dst))

    def _scores(self, layer: Any, x: Tensor, *vectors: Tensor, with_features: bool = False) -> list[Tensor]:
        """Each head's dot products of layer(x) with each vector, as (n, heads, 1), perhaps after layer(x) itself."""
        if is_plain_linear(layer) and layer.bias is None:  # The vectors become more rows of its weight.
            rows = (torch.cat(vectors).unsqueeze(2) @ layer.weight.unflatten(0, (self.heads, -1))).flatten(0, 2)
            both = linear(x, torch.cat([layer.weight, rows]) if with_features else rows)
            width = layer.weight.shape[0] if with_features else 0
            features, *dots = both.split([width, *[self.heads] * len(vectors)], 1)
        else:
            features = layer(x)
            dots = [(self._in_heads(features) * vector).sum(2) for vector in vectors]
        scores = [each.contiguous().unsqueeze(2) for each in dots]
        return [self._in_heads(features), *scores] if with_features else scores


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
        if (
            self._reduction != "sum"
            or not is_valid
            or (graph := self._graph(pair, edge_index, None, edge_attr)) is None
        ):
            return super().forward(x, edge_index, edge_attr, return_attention_weights)
        count = min(graph.pattern.shape)
        graph, edge_index, edge_attr = self._looped(graph, count, edge_index, edge_attr, return_attention_weights)
        key = self._in_heads(self.lin_l(pair[0]))
        query = key if self.share_weights and pair[1] is pair[0] else self._in_heads(self.lin_r(pair[1]))
        on_edges = None if edge_attr is None else self._in_heads(self.lin_edge(edge_attr))
        out, weights = self._attend(graph, (key, query, on_edges, self.att.squeeze(0)), key, pair[1])
        return (out, (edge_index, weights)) if return_attention_weights else out


def _projected(steps: list[tuple[Any, Tensor]]) -> list[Tensor]:
    """Each layer of its input. Plain layers of the last one's input share a product, which reads that only once."""
    last, x = steps[-1]
    has_bias = getattr(last, "bias", None) is not None
    joins = [each is x and is_plain_linear(layer) and (layer.bias is not None) == has_bias for layer, each in steps]
    layers = [layer for (layer, _), is_joined in zip(steps, joins, strict=True) if is_joined]
    if len(layers) < 2:
        return [layer(each) for layer, each in steps]
    weights, bias = [each.weight for each in layers], torch.cat([each.bias for each in layers]) if has_bias else None
    parts = iter(linear(x, torch.cat(weights), bias).split([each.shape[0] for each in weights], 1))
    return [next(parts) if is_joined else layer(each) for (layer, each), is_joined in zip(steps, joins, strict=True)]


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
        if (
            self._reduction != "sum"
            or not is_valid
            or (graph := self._graph(pair, edge_index, None, edge_attr)) is None
        ):
            return super().forward(x, edge_index, edge_attr, return_attention_weights)
        graph = graph.trimmed() if is_plain_linear(self.lin_query) else graph
        queried = pair[1] if graph.pattern.shape[1] == pair[1].shape[0] else pair[1][: graph.pattern.shape[1]]
        steps = [(self.lin_query, queried), (self.lin_key, pair[0]), (self.lin_value, pair[0])]
        query, key, value, *root = _projected([*steps, (self.lin_skip, pair[1])] if self.root_weight else steps)
        query, key, value = self._in_heads(query), self._in_heads(key), self._in_heads(value)
        if edge_attr is None and not returns_weights and not (self.training and self.dropout):
            heads, weights = call(ATTENTION, (graph.pattern,), (query, key, value, None), (None,)), None
        else:
            heads, weights = self._by_edges(graph, query, key, value, edge_attr)
        out = padded(self._joined(heads), pair[1].shape[0])
        out = self._with_root(out, root[0]) if root else out
        return (out, (edge_index, weights)) if returns_weights else out

    def _by_edges(
        self, graph: Graph, query: Tensor, key: Tensor, value: Tensor, edge_attr: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The heads' results, and their weights before dropout. An edge's attributes add to its key and its value."""
        patterns, query = (graph.pattern,), query * self.out_channels**-0.5
        scores = call(GSDDMM, patterns, (key, query), ("dot", "u", "v"))
        if edge_attr is not None:
            edge_attr = self._in_heads(self.lin_edge(edge_attr))
            scores = scores + call(GSDDMM, patterns, (edge_attr, query), ("dot", "e", "v"))
        weights = call(EDGE_SOFTMAX, patterns, (scores,))
        kept = self._dropped(weights)
        heads = graph.reduce(value, "sum", kept)
        if edge_attr is not None:
            heads = heads + call(GSPMM, patterns, (None, edge_attr * kept), ("copy_rhs", "sum"))
        return heads, weights.squeeze(2)

    def _with_root(self, out: Tensor, root: Tensor) -> Tensor:
        if self.lin_beta is None:
            return out + root
        return out.lerp(root, self.lin_beta(torch.cat([out, root, out - root], -1)).sigmoid())
