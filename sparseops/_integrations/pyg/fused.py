"""The few layers that have a `forward` of our own, which is much faster than the general route of `propagate.py`.

Each one calls PyG's `forward` instead if the code of the layer's class is not what it was written for, or if a hook
would notice that a step is missing.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import torch
import torch_geometric.nn as gnn
from torch import Tensor
from torch.nn.functional import dropout, linear, normalize
from torch_geometric.utils import add_self_loops, remove_self_loops

from sparseops._backends.interface import EXTREMES
from sparseops._integrations.pyg import inspection, scope
from sparseops._integrations.pyg.dense import add_product, is_tall, mapped, product
from sparseops._integrations.pyg.graph import Graph, graph_of, is_autocasting, raise_node_index_error
from sparseops._integrations.pyg.heads import features_and_scores, scores_alone
from sparseops._integrations.pyg.inspection import is_plain_linear, source_row_of
from sparseops._integrations.pyg.scope import FULL_FLOATS, MARK, as_plain, as_size, scope_of
from sparseops._ops.attention import ATTENTION
from sparseops._ops.gnn import ADDITIVE_WEIGHTS
from sparseops._ops.messages import GSDDMM, GSPMM
from sparseops._ops.softmax import EDGE_SOFTMAX

# Something on the sources, and on the destinations. PyG lets the second be None.
Pair: TypeAlias = Sequence[Any]
Size: TypeAlias = Sequence[Any] | None

_LOOPS = ("remove_self_loops", "add_self_loops")


class _Written(NamedTuple):
    """What our `forward` for one of PyG's layers assumes of that layer, and from what size it gains."""

    functions: Sequence[str]  # The names of the functions of its module that its steps call.
    digest: int  # Of those functions and its steps, in PyG 2.8.
    factor: float  # How many times the threshold a call needs, in edges times features, to repay our overhead.
    node_dim: int


_WRITTEN_FOR = {
    gnn.GCNConv: _Written(("gcn_norm", "add_remaining_self_loops"), 0xEF2FC0EB, 0.5, -2),
    gnn.SAGEConv: _Written((), 0x50E20006, 2, -2),
    gnn.GATConv: _Written(("softmax", *_LOOPS), 0xC890080A, 1, 0),
    gnn.GATv2Conv: _Written(("softmax", *_LOOPS), 0xF5B5A5EF, 0.5, 0),
    gnn.TransformerConv: _Written(("softmax",), 0x4EBF9F3E, 0.1, 0),
}


@torch.compiler.assume_constant_result
def _is_as_written_for(kind: Any, base: Any) -> bool:
    """Whether `kind`, which is PyG's layer `base` or a subclass, runs the code that our `forward` imitates."""
    written, names = _WRITTEN_FOR[base], base.forward.__globals__
    steps = base.forward, kind.message, kind.update, kind.edge_update, *map(names.get, written.functions)
    return _digest_if_stock(kind.propagate, kind.edge_updater, steps) == written.digest


@lru_cache(maxsize=256)
def _digest_if_stock(propagate: Any, edge_updater: Any, steps: Sequence[Any]) -> int | None:
    is_stock = inspection.is_pygs_step(propagate) and inspection.is_pygs_step(edge_updater)
    return inspection.digest(*steps) if is_stock else None


def _graph_for(
    base: Any, layer: Any, x: Pair, edge_index: Any, size: Size = None, on_edges: Any = None
) -> Graph | None:
    """The graph of a call, or None if PyG's `forward` must run it, which includes reporting a wrong shape."""
    within, edges, written = scope_of(layer), as_plain(edge_index), _WRITTEN_FOR[base]
    if within is None or not isinstance(edges, Tensor) or len(counts := edges.shape) != 2 or counts[0] != 2:
        return None
    work = counts[1] * layer.out_channels * (1 if written.node_dim else layer.heads)
    if within.is_small(work, written.factor) or len(x) != 2 or x[0] is None or layer.node_dim != written.node_dim:
        return None
    for each in x[:1] if x[1] is None or x[1] is x[0] else x:
        if within.reason_to_leave(each, edges, work, on_gpu=True) or each.ndim != 2 or each.dtype not in FULL_FLOATS:
            return None
    reduction = inspection.basic_reduction(layer)
    if not reduction or (reduction != "sum" and base is not gnn.SAGEConv):
        return None
    if is_autocasting(x[0]) or inspection.has_step_hooks(layer) or not _is_as_written_for(type(layer), base):
        return None
    if not (size is None or len(size) == 2) or not (on_edges is None or _is_on_edges(on_edges, edges)):
        return None
    sources, destinations = x[0].shape[0], None if x[1] is None else x[1].shape[0]
    if stated := size if edges is edge_index else edge_index.sparse_size():
        destinations = stated[1] if destinations is None else destinations
        if stated[0] not in (None, sources) or stated[1] not in (None, destinations):
            return None
    shape, source = (sources, sources if destinations is None else as_size(destinations)), source_row_of(layer)
    if source and shape[0] != shape[1]:  # PyG's layers disagree on which size then belongs to which row.
        return None
    ends = edges[source], edges[1 - source]
    if (graph := graph_of(*ends, shape)) is None and MARK in layer.__dict__:
        raise_node_index_error(ends, shape, source)
    return graph


def _as_pair(x: Tensor | Pair) -> Pair:
    return x if isinstance(x, (tuple, list)) else (x, x)


def _is_on_edges(x: Any, edges: Tensor) -> bool:
    """Whether `x` is a vector or a matrix with a row for each edge. PyG also broadcasts and flattens other shapes."""
    return isinstance(x, Tensor) and x.ndim in (1, 2) and x.shape[0] == edges.shape[1]


def _padded(rows: Tensor, length: int, filler: Tensor | None = None) -> Tensor:
    """`rows`, extended to `length` rows with zeros or with copies of `filler`."""
    if rows.shape[0] == length:
        return rows
    more = (rows.new_zeros(()) if filler is None else filler).expand(length - rows.shape[0], *rows.shape[1:])
    return torch.cat([rows, more])


def gcn(original: Callable[..., Tensor], layer: Any, x: Any, edge_index: Any, edge_weight: Any = None) -> Tensor:
    """Replaces `GCNConv.forward`. The loops and the weights are cached with the graph, in the kernel's own order."""
    is_usual = layer.normalize and edge_weight is None and not (layer.improved or layer.cached)
    is_usual = is_usual and layer._cached_edge_index is None
    if not is_usual or (graph := _graph_for(gnn.GCNConv, layer, (x, x), edge_index)) is None:
        return original(layer, x, edge_index, edge_weight)
    norm = "looped" if layer.add_self_loops else "symmetric"
    return scope.run(
        type(layer).__name__, None, partial(graph.product, is_result=True), mapped(layer.lin, x), norm, layer.bias
    )


def sage(original: Callable[..., Tensor], layer: Any, x: Any, edge_index: Any, size: Size = None) -> Tensor:
    """Replaces `SAGEConv.forward`. It skips the nodes that receive nothing, and adds both linear maps in one pass."""
    if (graph := _graph_for(gnn.SAGEConv, layer, pair := _as_pair(x), edge_index, size)) is None:
        return original(layer, x, edge_index, size)
    return scope.run(type(layer).__name__, None, _sage, layer, graph, pair)


def _sage(layer: Any, graph: Graph, pair: Pair) -> Tensor:
    sources, root = layer.lin(pair[0]).relu() if layer.project else pair[0], pair[1] if layer.root_weight else None
    reduction = inspection.REDUCTIONS[type(layer.aggr_module)]
    if reduction in EXTREMES and sources.requires_grad and root is not sources:
        sources = sources.clone()  # The backward pass reads them, and PyG lets the caller write to them before it.
    if is_plain_linear(layer.lin_l, sources):
        out = product(graph.trimmed().reduce(sources, reduction), layer.lin_l.weight, layer.lin_l.bias)
        out, is_ours = _padded(out, graph.pattern.shape[1], layer.lin_l.bias), True
    else:
        out, is_ours = layer.lin_l(graph.reduce(sources, reduction)), False
    if root is not None and is_ours and is_plain_linear(layer.lin_r, root) and layer.lin_r.bias is None:
        out = add_product(out, root, layer.lin_r.weight)
    elif root is not None:
        out = out + layer.lin_r(root)
    return normalize(out, dim=-1) if layer.normalize else out


def gat(
    original: Callable[..., Any],
    layer: Any,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    size: Size = None,
    return_attention_weights: bool | None = None,
) -> Any:
    """Replaces `GATConv.forward`."""
    pair = _as_pair(x)
    graph = _graph_for(gnn.GATConv, layer, pair, edge_index, size, edge_attr)
    count = 0
    if graph is not None and layer.add_self_loops:
        sizes = size or [each.shape[0] for each in pair if each is not None]
        # With loops at more nodes than the graph has, PyG enlarges an `EdgeIndex`.
        graph = None if None in sizes or (count := min(sizes)) > min(graph.pattern.shape) else graph
    if graph is None:
        return original(layer, x, edge_index, edge_attr, size, return_attention_weights)
    arguments = layer, graph, pair, count, edge_index, edge_attr, return_attention_weights
    return scope.run(type(layer).__name__, None, _additive_attention, _gat_terms, *arguments)


def gat_v2(
    original: Callable[..., Any],
    layer: Any,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    return_attention_weights: bool | None = None,
) -> Any:
    """Replaces `GATv2Conv.forward`."""
    pair = _as_pair(x)
    is_valid = pair[-1] is not None and (edge_attr is None or layer.lin_edge is not None)
    if not is_valid or (graph := _graph_for(gnn.GATv2Conv, layer, pair, edge_index, None, edge_attr)) is None:
        return original(layer, x, edge_index, edge_attr, return_attention_weights)
    arguments = layer, graph, pair, min(graph.pattern.shape), edge_index, edge_attr, return_attention_weights
    return scope.run(type(layer).__name__, None, _additive_attention, _gat_v2_terms, *arguments)


def _additive_attention(
    terms_of: Callable[..., tuple[Tensor, ...]],
    layer: Any,
    graph: Graph,
    pair: Pair,
    loop_count: int,
    edge_index: Tensor,
    edge_attr: Tensor | None,
    returns_weights: bool | None,
) -> Any:
    """The `forward` of GAT and of GATv2. `terms_of` gives the values, and then the operands of `ADDITIVE_WEIGHTS`."""
    residual = None if layer.res is None or pair[1] is None else layer.res(pair[1])
    destinations = graph.pattern.shape[1]
    if edge_attr is not None and edge_attr.ndim == 1:
        edge_attr = edge_attr.unsqueeze(1)
    if layer.add_self_loops and edge_attr is None and not returns_weights:
        graph = graph.with_loops(loop_count, is_exact=_has_dropout(layer))
    elif layer.add_self_loops:
        edge_index, edge_attr = add_self_loops(*remove_self_loops(edge_index, edge_attr), layer.fill_value, loop_count)
        edges, source = as_plain(edge_index), source_row_of(layer)
        graph = graph.with_loops(loop_count, (edges[source], edges[1 - source]))
    values, key, query, on_edges, vector = terms_of(layer, pair, edge_attr, destinations)
    operands = key, _padded(query, max(graph.pattern.shape[1], query.shape[0])), on_edges, vector
    weights = _dropped(layer, graph.run(ADDITIVE_WEIGHTS, operands, (float(layer.negative_slope),)))
    heads = graph.reduce(values, "sum", weights.unsqueeze(2), is_result=layer.bias is None)
    out = _joined(layer, heads if heads.shape[0] == destinations else heads[:destinations])
    out = out if residual is None else out + residual
    out = out if layer.bias is None else out + layer.bias
    return (out, (edge_index, weights)) if returns_weights else out


def _gat_terms(layer: Any, pair: Pair, edge_attr: Tensor | None, destinations: int) -> tuple[Any, ...]:
    on_sources, on_destinations = (layer.lin_src, layer.lin_dst) if layer.lin is None else (layer.lin, layer.lin)
    if layer.lin is not None and pair[1] is pair[0]:
        values, key, query = features_and_scores(layer.lin, pair[0], layer.att_src, layer.att_dst)
    else:
        values, key = features_and_scores(on_sources, pair[0], layer.att_src)
        if pair[1] is None:
            query = key.new_zeros(destinations, layer.heads, 1)
        else:
            query = scores_alone(on_destinations, pair[1], layer.att_dst)
    on_edges = None
    if edge_attr is not None and layer.lin_edge is not None:
        on_edges = scores_alone(layer.lin_edge, edge_attr, layer.att_edge)
    return values, key, query, on_edges, key.new_ones(layer.heads, 1)


def _gat_v2_terms(layer: Any, pair: Pair, edge_attr: Tensor | None, destinations: int) -> tuple[Any, ...]:
    key = _in_heads(layer, mapped(layer.lin_l, pair[0]))
    query = key if layer.share_weights and pair[1] is pair[0] else _in_heads(layer, mapped(layer.lin_r, pair[1]))
    on_edges = None if edge_attr is None else _in_heads(layer, layer.lin_edge(edge_attr))
    return key, key, query, on_edges, layer.att.squeeze(0)


def transformer(
    original: Callable[..., Any],
    layer: Any,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    return_attention_weights: bool | None = None,
) -> Any:
    """Replaces `TransformerConv.forward`."""
    pair, returns_weights = _as_pair(x), isinstance(return_attention_weights, bool)  # PyG does so for False too.
    is_valid = pair[-1] is not None and (edge_attr is None) == (layer.lin_edge is None)
    if not is_valid or (graph := _graph_for(gnn.TransformerConv, layer, pair, edge_index, None, edge_attr)) is None:
        return original(layer, x, edge_index, edge_attr, return_attention_weights)
    out, weights = scope.run(type(layer).__name__, None, _transformer, layer, graph, pair, edge_attr, returns_weights)
    return (out, (edge_index, weights)) if returns_weights else out


def _transformer(
    layer: Any, graph: Graph, pair: Pair, edge_attr: Tensor | None, returns_weights: bool
) -> tuple[Tensor, Tensor | None]:
    graph = graph.trimmed() if is_plain_linear(layer.lin_query, pair[1]) else graph
    queried = pair[1] if graph.pattern.shape[1] == pair[1].shape[0] else pair[1][: graph.pattern.shape[1]]
    steps = [(layer.lin_query, queried), (layer.lin_key, pair[0]), (layer.lin_value, pair[0])]
    # Where edges draw random numbers, a lazy `lin_skip` must draw its weights after them.
    is_one_kernel = edge_attr is None and not returns_weights and not _has_dropout(layer)
    steps += [(layer.lin_skip, pair[1])] * (layer.root_weight and is_one_kernel)
    query, key, value, *root = _projected(steps)
    query, key, value = _in_heads(layer, query), _in_heads(layer, key), _in_heads(layer, value)
    if is_one_kernel:
        heads, weights = graph.run(ATTENTION, (query, key, value, None), (None,)), None
    else:
        heads, weights = _by_edges(layer, graph, query, key, value, edge_attr)
    out = _padded(_joined(layer, heads), pair[1].shape[0])
    if not layer.root_weight:
        return out.clone(), weights  # The user may resize it.
    skip = root[0] if root else layer.lin_skip(pair[1])
    if layer.lin_beta is None:
        return out + skip, weights
    return out.lerp(skip, layer.lin_beta(torch.cat([out, skip, out - skip], -1)).sigmoid()), weights


def _projected(steps: list[tuple[Any, Tensor]]) -> list[Tensor]:
    """part(x) for each (part, x) of `steps`.

    Plain `Linear` parts with the last step's input share one product, unless joining their gradients would be slow.
    """
    last, x = steps[-1]
    if not all(is_plain_linear(part, each) for part, each in steps) or is_tall(x, last.weight):
        return [mapped(part, each) for part, each in steps]
    joins = [each is x and (part.bias is None) == (last.bias is None) for part, each in steps]
    parts = [part for (part, _), is_joined in zip(steps, joins, strict=True) if is_joined]
    if len(parts) < 2:
        return [part(each) for part, each in steps]
    weights, bias = [each.weight for each in parts], None if last.bias is None else torch.cat([p.bias for p in parts])
    found = iter(linear(x, torch.cat(weights), bias).split([each.shape[0] for each in weights], 1))
    return [next(found) if is_joined else part(each) for (part, each), is_joined in zip(steps, joins, strict=True)]


def _by_edges(
    layer: Any, graph: Graph, query: Tensor, key: Tensor, value: Tensor, edge_attr: Tensor | None
) -> tuple[Tensor, Tensor]:
    """TransformerConv's attention with a score stored for each edge: the heads' results and the undropped weights.

    An edge's attributes add to its key and its value.
    """
    query = query * layer.out_channels**-0.5
    scores = graph.run(GSDDMM, (key, query), ("dot", "u", "v"))
    if edge_attr is not None:
        edge_attr = _in_heads(layer, layer.lin_edge(edge_attr))
        scores = scores + graph.run(GSDDMM, (edge_attr, query), ("dot", "e", "v"))
    weights = graph.run(EDGE_SOFTMAX, (scores,))
    kept = _dropped(layer, weights)
    heads = graph.reduce(value, "sum", kept)
    if edge_attr is not None:
        heads = heads + graph.run(GSPMM, (None, edge_attr * kept), ("copy_rhs", "sum"))
    return heads, weights.squeeze(2)


def _in_heads(layer: Any, x: Tensor) -> Tensor:
    return x.view(-1, layer.heads, layer.out_channels)


def _joined(layer: Any, heads: Tensor) -> Tensor:
    return heads.flatten(1) if layer.concat else heads.mean(1)


def _has_dropout(layer: Any) -> bool:
    return bool(layer.training and layer.dropout)


def _dropped(layer: Any, weights: Tensor) -> Tensor:
    """Attention weights after the layer's dropout. The draws equal PyG's, since the edges are in PyG's order."""
    return dropout(weights, layer.dropout) if _has_dropout(layer) else weights


FORWARDS = {
    gnn.GCNConv: gcn,
    gnn.SAGEConv: sage,
    gnn.GATConv: gat,
    gnn.GATv2Conv: gat_v2,
    gnn.TransformerConv: transformer,
}
