"""PyG's sparse operations outside `propagate`: `scatter`, `softmax`, `spmm`, `Aggregation.reduce` and the decoder."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.index import ptr2index

from sparseops._adapters.torch import TORCH
from sparseops._backends.interface import EXTREMES
from sparseops._integrations.pyg import scope
from sparseops._integrations.pyg.graph import first_outside, graph_of, is_autocasting
from sparseops._integrations.pyg.inspection import is_stock_decoder, reduces_by_scatter
from sparseops._integrations.pyg.lazy import LazyTensor, is_held_by
from sparseops._integrations.pyg.rules import rows_in
from sparseops._integrations.pyg.scope import TOO_SMALL, Scope, as_plain, current_scope
from sparseops._integrations.torch import routes
from sparseops._integrations.torch.index_cache import pattern_in
from sparseops._ops.call import call
from sparseops._ops.groups import SCATTER, SCATTER_SOFTMAX
from sparseops._ops.messages import GSDDMM, GSPMM, GSPMM_ARGMAX

_REDUCTIONS = {"sum": "sum", "add": "sum", "mean": "mean", "max": "max", "amax": "max", "min": "min", "amin": "min"}
# How many times the threshold each function needs, in numbers that it reads, to repay its overhead.
_SCATTER_FACTOR = 100
_EXTREME_FACTOR = 2  # For a max or min with a gradient, which is slow in PyTorch.
_SOFTMAX_FACTOR = 0.25
_DECODER_FACTOR = 4
_SPMM_FACTOR = 30
_TRAINED_SPMM_FACTOR = 1  # PyTorch's backward pass transposes the matrix each time.


def scatter(
    original: Callable[..., Tensor], src: Any, index: Any, dim: int = 0, dim_size: Any = None, reduce: str = "sum"
) -> Tensor:
    """Replaces `utils.scatter`, which the aggregations and the global pooling functions call too."""
    if (within := current_scope()) is None:
        return original(src, index, dim, dim_size, reduce)
    return _scatter(within, original, src, index, dim, dim_size, reduce)


def reduce(
    original: Callable[..., Tensor],
    module: Any,
    x: Any,
    index: Any = None,
    ptr: Any = None,
    dim_size: Any = None,
    dim: int = -2,
    reduce: str = "sum",
) -> Tensor:
    """Replaces `Aggregation.reduce` for a marked module. An unmarked one reaches `scatter` in its caller's scope."""
    within = scope.mark_of(module)
    if within is None or index is None or (ptr is not None and module._deterministic) or not reduces_by_scatter():
        return original(module, x, index, ptr, dim_size, dim, reduce)

    def as_written(x: Tensor, index: Tensor, dim: int, dim_size: Any, reduce: str) -> Tensor:
        return original(module, x, index, ptr, dim_size, dim, reduce)

    return _scatter(within, as_written, x, index, dim, dim_size, reduce)


def _scatter(
    within: Scope, original: Callable[..., Tensor], src: Any, index: Any, dim: int, size: Any, reduce: str
) -> Tensor:
    if not _are_groups(src, index, dim):
        return original(src, index, dim, size, reduce)
    groups, axis, reduction = as_plain(index), dim % src.ndim, _REDUCTIONS.get(reduce)
    if type(src) is LazyTensor and reduction:
        if (out := _scatter_unformed(within, src, groups, axis, size, reduction)) is not None:
            return out
        src = src.deferred.value()
    factor = _EXTREME_FACTOR if reduction in EXTREMES and TORCH.expects_backward(src) else _SCATTER_FACTOR
    reason = _reason_to_leave(within, src, groups, size, factor)
    if reason is None and reduction is None:
        reason = f"reduce={reduce!r} has no kernel"
    if reason is None and src.ndim == 1 and reduction in ("sum", "mean") and within.threshold:
        reason = scope.SINGLE_NUMBERS
    if reason is not None:
        return scope.run("scatter", reason, original, src, index, dim, size, reduce)
    return scope.run("scatter", None, _along, axis, _scatter_rows, src, groups, _size(groups, size), reduction)


def _scatter_unformed(within: Scope, src: Any, groups: Tensor, axis: int, size: Any, reduction: str) -> Tensor | None:
    """Scatter a lazy tensor of gathered features straight from the nodes' rows. None if it must be formed first."""
    rows = rows_in(src)
    if rows is None or rows.axis != axis or not rows.can_reduce(reduction):
        return None
    if within.reason_to_leave(rows.x, groups, 0) or is_held_by(rows.layer, src.deferred):
        return None
    if (graph := graph_of(rows.index, groups, (rows.x.shape[axis], max(_size(groups, size), 0)))) is None:
        return None
    src.deferred.bypass()
    return scope.run(type(rows.layer).__name__, None, rows.reduced, graph, reduction)


def _scatter_rows(src: Tensor, groups: Tensor, size: int, reduction: str) -> Tensor:
    if reduction in EXTREMES and (TORCH.needs_gradient(src) or TORCH.is_traced(src)):
        # Our own `scatter` gives the whole gradient to the first of several ties.
        graph = graph_of(torch.arange(groups.shape[0], device=groups.device), groups, (groups.shape[0], size))
        assert graph is not None
        return graph.reduce(src, reduction, is_result=True)
    return call(SCATTER, (), (src, groups), (size, reduction, "none"))[0].clone()  # The user may resize it.


def softmax(
    original: Callable[..., Tensor], src: Any, index: Any = None, ptr: Any = None, num_nodes: Any = None, dim: int = 0
) -> Tensor:
    """Replaces `utils.softmax`."""
    within = current_scope()
    if within is None or not _are_groups(src, index, dim):
        return original(src, index, ptr, num_nodes, dim)
    groups, src = as_plain(index), src.deferred.value() if type(src) is LazyTensor else src
    reason = _reason_to_leave(within, src, groups, num_nodes, _SOFTMAX_FACTOR)
    if reason is None and ptr is not None and not _are_same_groups(ptr, groups):
        reason = "`ptr` cannot be seen to give the groups that `index` does"
    if reason is not None:
        return scope.run("softmax", reason, original, src, index, ptr, num_nodes, dim)
    return scope.run("softmax", None, _along, dim % src.ndim, _softmax_rows, src, groups, _size(groups, num_nodes))


def _are_same_groups(ptr: Tensor, groups: Tensor) -> bool:
    """Whether the offsets `ptr` describe the index `groups`. Given both, PyG goes by `ptr`, and we by the index."""
    if TORCH.is_traced(groups) or ptr.ndim != 1 or len(ptr) < 2 or ptr[0] != 0 or ptr[-1] != len(groups):
        return False
    return bool(ptr.diff().min() >= 0) and ptr2index(as_plain(ptr)).equal(groups)


def _softmax_rows(src: Tensor, groups: Tensor, size: int) -> Tensor:
    out = call(SCATTER_SOFTMAX, (), (src, groups), (size,))
    if not TORCH.is_traced(src) and src.detach().amin() > -torch.inf:
        return out.clone()  # Our backward pass reads `out`, and PyG's result may be written or resized.
    # A group of nothing but -inf has weights of 0 with us, and NaN in PyG.
    totals = call(SCATTER, (), (out.detach(), groups), (size, "sum", "none"))[0]
    return out * (totals / totals).index_select(0, groups)


def spmm(original: Callable[..., Tensor], src: Any, other: Any, reduce: str = "sum") -> Tensor:
    """Replaces `utils.spmm` for PyTorch's sparse tensors, which is how most layers multiply by an `adj_t`."""
    within = current_scope()
    if within is None or not is_sparse_matrix(src) or not isinstance(other, Tensor) or other.ndim != 2:
        return original(src, other, reduce)
    if reduce not in ("sum", "add", "mean", "max", "min") or other.shape[0] != src.shape[1]:
        return original(src, other, reduce)
    first, second, format = sparse_indices(src)
    work = len(second) * other.shape[1]
    factor = _TRAINED_SPMM_FACTOR if TORCH.expects_backward(other) else _SPMM_FACTOR
    reason = TOO_SMALL if within.is_small(work, factor) else within.reason_to_leave(other, second, work)
    if reason is None and (src.dtype != other.dtype or is_autocasting(other)):
        reason = "the adjacency and the features have different dtypes, or autocast is on"
    if reason is None and (src.requires_grad or TORCH.is_traced(other)):
        reason = "the adjacency requires a gradient, or the call is traced"
    if reason is not None:
        return scope.run("spmm", reason, original, src, other, reduce)
    return scope.run("spmm", None, _sparse_product, src, (first, second, format), other, _REDUCTIONS[reduce])


def _sparse_product(src: Tensor, indices: tuple[Tensor, Tensor, str], other: Tensor, reduction: str) -> Tensor:
    patterns, operands = (pattern_in(*indices, tuple(src.shape), "adj_t.").T,), (other, src.values().unsqueeze(1))
    if reduction in EXTREMES:
        return call(GSPMM_ARGMAX, patterns, operands, ("mul", reduction))[0].clone()
    new_result = partial(other.new_empty, src.shape[0], other.shape[1])
    return routes.run(GSPMM.name, patterns, operands, ("mul", reduction), new_result)


def decode(original: Callable[..., Tensor], decoder: Any, z: Any, edge_index: Any, sigmoid: bool = True) -> Tensor:
    """Replaces `InnerProductDecoder.forward`: a dot product on each edge."""
    within, edges = scope.scope_of(decoder), as_plain(edge_index)
    if within is None or not (isinstance(z, Tensor) and isinstance(edges, Tensor)) or (z.ndim, edges.ndim) != (2, 2):
        return original(decoder, z, edge_index, sigmoid)
    work, graph = edges.shape[1] * z.shape[1], None
    reason = TOO_SMALL if within.is_small(work, _DECODER_FACTOR) else within.reason_to_leave(z, edges, work)
    if reason is None and (edges.shape[0] != 2 or not is_stock_decoder()):
        reason = "the decoder or its edges are not of the usual kind"
    if reason is None and (graph := graph_of(edges[0], edges[1], (z.shape[0], z.shape[0]))) is None:
        reason = scope.OUT_OF_RANGE
    if graph is None:
        return scope.run("InnerProductDecoder", reason, original, decoder, z, edge_index, sigmoid)
    z = z.clone() if TORCH.expects_backward(z) else z  # PyG lets the caller write to it before the backward pass.
    scores = scope.run("InnerProductDecoder", None, graph.run, GSDDMM, (z, z), ("dot", "u", "v")).squeeze(1)
    return scores.sigmoid() if sigmoid else scores.clone()


def is_sparse_matrix(value: Any) -> bool:
    """Whether `value` is a 2-D CSR tensor, or a coalesced COO one, with one number for each entry."""
    if type(value) is not Tensor or value.layout not in (torch.sparse_csr, torch.sparse_coo):
        return False
    return value.ndim == 2 and value.dense_dim() == 0 and (value.layout == torch.sparse_csr or value.is_coalesced())


def sparse_indices(matrix: Tensor) -> tuple[Tensor, Tensor, str]:
    """Both index tensors of a CSR or a coalesced COO matrix, and the name of its format."""
    if matrix.layout == torch.sparse_csr:
        return matrix.crow_indices(), matrix.col_indices(), "csr"
    return matrix.indices()[0], matrix.indices()[1], "coo"


def _are_groups(src: Any, index: Any, dim: int) -> bool:
    """Whether `index` has one entry for each position of `src` along `dim`. PyG broadcasts or refuses any other."""
    if not (isinstance(src, Tensor) and isinstance(index, Tensor)) or index.ndim != 1:
        return False
    shape = src.shape
    return -len(shape) <= dim < len(shape) and shape[dim] == index.shape[0]


def _reason_to_leave(within: Scope, src: Tensor, groups: Tensor, size: Any, factor: float) -> str | None:
    if within.is_small(work := src.numel(), factor):
        return TOO_SMALL
    if reason := within.reason_to_leave(src, groups, work):
        return reason
    if TORCH.is_traced(groups):
        return None if size is not None else "the number of groups is not given, and the call is traced"
    return scope.OUT_OF_RANGE if first_outside(groups, max(_size(groups, size), 0)) >= 0 else None


def _size(groups: Tensor, size: Any) -> int:
    """The number of groups: `size`, or if that is None, one more than the largest index in `groups`."""
    return int(groups.max()) + 1 if size is None else scope.as_size(size)


def _along(axis: int, function: Callable[..., Tensor], src: Tensor, *args: Any) -> Tensor:
    """Apply `function`, which works along the first axis of its operand, along `axis` of `src`."""
    return function(src.movedim(axis, 0), *args).movedim(0, axis).contiguous() if axis else function(src, *args)
