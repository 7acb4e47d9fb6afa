"""Any layer's message passing: the gather is put off, in the hope that the aggregation can do without it.

PyG generates a `propagate` for each class, and all of them gather through `_index_select`. What that hands to the
layer's own `message` depends on the code of that method:

- If it only reshapes and multiplies, `Rows`. They copy nothing, and `torch.compile` can trace them.
- Otherwise a `LazyTensor`, on copies of the node features and the index, which is safe in any code.
"""

from collections.abc import Callable
from typing import Any

import torch_geometric.nn as gnn
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch_geometric.index import ptr2index

from sparseops._integrations.pyg import inspection, scope
from sparseops._integrations.pyg.functions import is_sparse_matrix, sparse_indices
from sparseops._integrations.pyg.graph import first_outside, graph_of, raise_node_index_error
from sparseops._integrations.pyg.lazy import is_followed
from sparseops._integrations.pyg.rows import Rows, gather
from sparseops._integrations.pyg.rules import lazy_rows
from sparseops._integrations.pyg.scope import MARK, TOO_SMALL, Scope, as_plain, as_size, scope_of

# How many times the threshold each route needs, in edges times features, to repay its overhead.
_ROWS_FACTOR = 3
_LAZY_FACTOR = 20


def call_layer(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Replaces `MessagePassing.__call__`, so that the functions which a marked layer calls are in its scope too."""
    if is_dynamo_compiling() or (marked := layer.__dict__.get(MARK)) is None:
        return super(gnn.MessagePassing, layer).__call__(*args, **kwargs)
    return scope.run_within(marked, super(gnn.MessagePassing, layer).__call__, *args, **kwargs)


def index_select(original: Callable[..., Tensor], layer: Any, src: Tensor, index: Tensor) -> Any:
    """Replaces `MessagePassing._index_select`. In place of gathered features it may give `Rows` or a `LazyTensor`."""
    within, dim = scope_of(layer), layer.node_dim
    if within is None or not isinstance(index, Tensor) or not -src.ndim <= dim < src.ndim or index.ndim != 1:
        return original(layer, src, index)
    width = src.numel() // max(src.shape[dim], 1)
    if width < 2:  # One number for each edge is a weight or a score, not a message.
        return original(layer, src, index)
    work, axis, plain = width * index.shape[0], dim % src.ndim, as_plain(index)
    reason = TOO_SMALL if within.is_small(work, _ROWS_FACTOR) else within.reason_to_leave(src, plain, work, on_gpu=True)
    if reason is None and inspection.is_observed(layer):
        reason = "a hook or an explainer sees the messages"
    if reason is None and inspection.only_scales(type(layer)) and inspection.basic_reduction(layer):
        return Rows(layer, src, plain, axis)
    if is_dynamo_compiling():
        return gather(src, plain, axis) if reason is None and src.is_cpu else original(layer, src, index)
    if reason := reason or _reason_not_to_defer(within, layer, src, plain, axis, work):
        scope.count(f"{type(layer).__name__} message", reason)
        return original(layer, src, index)
    is_on_destinations = (plain.storage_offset() > 0) != inspection.source_row_of(layer)
    return lazy_rows(Rows(layer, src.clone(), plain.clone(), axis, is_on_destinations))


def lift(original: Callable[..., Tensor], layer: Any, src: Tensor, edge_index: Any, dim: int) -> Any:
    """Replaces `MessagePassing._lift`, to gather for an `adj_t` through `_index_select`, which PyG's bypasses.

    Only a layer for which PyG could generate no `propagate` comes here.
    """
    if scope_of(layer) is None or not is_sparse_matrix(edge_index) or dim not in (0, 1):
        return original(layer, src, edge_index, dim)
    first, second, format = sparse_indices(edge_index)
    return layer._index_select(src, second if dim == 0 else ptr2index(first) if format == "csr" else first)


def _reason_not_to_defer(within: Scope, layer: Any, x: Tensor, index: Tensor, axis: int, work: int) -> str | None:
    if within.is_small(work, _LAZY_FACTOR):
        return TOO_SMALL
    if within.threshold and 2 * work < x.numel():
        return "edges are far fewer than nodes, whose features would have to be copied"
    if not x.is_cpu:
        return "on a GPU, only a message that is a weight times the features is taken"
    if is_followed():
        return "under a tracer or torch.func, only a message that is a weight times the features is taken"
    if reason := inspection.reason_to_form(layer):
        return reason
    return scope.OUT_OF_RANGE if first_outside(index, x.shape[axis]) >= 0 else None


def aggregate(
    original: Callable[..., Tensor], layer: Any, inputs: Any, index: Tensor, ptr: Any = None, dim_size: Any = None
) -> Tensor:
    """Replaces `MessagePassing.aggregate`, to reduce `Rows`. A lazy tensor goes on through PyG's code to `scatter`."""
    if not isinstance(inputs, Rows):
        return original(layer, inputs, index, ptr, dim_size)
    name, reduction, destinations = type(layer).__name__, inspection.basic_reduction(layer), as_plain(index)
    if reduction is None or not inputs.can_reduce(reduction):
        reason = "a weighted max or min is taken only in float32 and float64, and not under a tracer or torch.func"
    elif ptr is not None and (dim_size != len(ptr) - 1 or (reduction != "sum" and layer.aggr_module._deterministic)):
        reason = "PyG reduces sorted edges by rules of its own while deterministic algorithms are on"
    elif graph := graph_of(inputs.index, destinations, shape := (inputs.x.shape[inputs.axis], as_size(dim_size))):
        return scope.run(name, None, inputs.reduced, graph, reduction, True)
    else:
        if MARK in layer.__dict__:
            raise_node_index_error((inputs.index, destinations), shape, inspection.source_row_of(layer))
        reason = scope.OUT_OF_RANGE
    scope.count(f"{name} message", reason)
    return original(layer, inputs.formed(), index, ptr, dim_size)
