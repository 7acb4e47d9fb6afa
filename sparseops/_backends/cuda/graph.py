"""Launches of the kernels in src_cuda/graph."""

from functools import lru_cache
from math import prod

from sparseops._backends.cuda.launch import STEP, Field, divisor, indices, launch, nest, pack_size, variant
from sparseops._backends.cuda.products import dot, operand
from sparseops._backends.cuda.rows import reduce_packs
from sparseops._backends.interface import MESSAGES, REDUCTIONS, CheckedPattern, Features, RowGroups
from sparseops._core.broadcast import LoopNest, merge_loops
from sparseops._core.dtypes import accumulator
from sparseops._cuda.array import DeviceArray, empty

Ids = DeviceArray | None
Graph = CheckedPattern[DeviceArray]
Groups = RowGroups[DeviceArray]

# Reductions in packs keep the numbers of rows and edges in 32 bits, as `Id` in src_cuda/common/operand.cuh says.
NARROW_IDS = 2**32 - 1
# The messages that have a kernel of their own in packs, by whether lhs and rhs are splats. See `Form`.
_COMMON_EXTREMES = {("copy", False, False): "_copied", ("mul", False, True): "_weighted"}
_COMMON_SUMS = _COMMON_EXTREMES | {("mul", False, False): "_multiplied"}


def _pack_for(lhs: DeviceArray, rhs: DeviceArray, how: Features, out: DeviceArray) -> int:
    sizes, strides = how.nest
    pack = pack_size(out, *(array for array, steps in zip((lhs, rhs), strides, strict=True) if steps[-1]))
    return 1 if sizes[-1] % pack else pack


def _kind(op: str, how: Features) -> tuple[str, bool, bool]:
    """The message's name, and for each operand whether it is a splat: one item all along the innermost loop."""
    return op.partition("_")[0], not how.nest.strides[0][-1], not how.nest.strides[1][-1]


def _message(
    op: str, lhs: DeviceArray, lhs_ids: Ids, rhs: DeviceArray, rhs_ids: Ids, how: Features, pack: int
) -> Field:
    """The fields of the kernels' `Message` struct."""
    name, lhs_is_splat, rhs_is_splat = _kind(op, how)
    operands = operand(lhs, lhs_ids, lhs_is_splat), operand(rhs, rhs_ids, rhs_is_splat)
    return MESSAGES.index(name), *operands, _places(how.nest, pack)


def _has_narrow_ids(groups: Groups, sources: DeviceArray) -> bool:
    return max(groups.indices.size, sources.shape[0]) <= NARROW_IDS


@lru_cache(maxsize=256)
def _places(features: LoopNest, pack: int) -> bytes:
    """The last fields of the kernels' `Message` struct: the loops over a row's packs."""
    sizes, strides = features
    loops = merge_loops((*sizes[:-1], sizes[-1] // pack), [(*steps[:-1], steps[-1] * pack) for steps in strides])
    return divisor(prod(loops.sizes)) + nest(loops.sizes, *loops.strides)


def gsddmm(
    op: str, lhs: DeviceArray, lhs_ids: Ids, rhs: DeviceArray, rhs_ids: Ids, how: Features, out: DeviceArray
) -> None:
    if op == "dot":
        dot(lhs, lhs_ids, rhs, rhs_ids, how, out)
        return
    pack = _pack_for(lhs, rhs, how, out)
    message = _message(op, lhs, lhs_ids, rhs, rhs_ids, how, pack)
    (nnz, width), band = out.shape, -(-out.shape[0] // STEP)
    launch("gsddmm", variant("gsddmm", out.dtype, pack), band * width // pack, out, nnz, band, message)


def gspmm(
    graph: Graph, op: str, reduce: str, lhs: DeviceArray, rhs: DeviceArray, how: Features, argmax: Ids, out: DeviceArray
) -> None:
    reduce_messages(graph.groups(1), op, reduce, lhs, rhs, how, argmax, out)


def reduce_messages(
    groups: Groups,
    op: str,
    reduce: str,
    lhs: DeviceArray,
    rhs: DeviceArray,
    how: Features,
    argmax: Ids,
    out: DeviceArray,
) -> None:
    pack = _pack_for(lhs, rhs, how, out) if _has_narrow_ids(groups, lhs) else 1
    message = _message(op, lhs, groups.order if op == "copy_rhs" else groups.indices, rhs, groups.order, how, pack)
    kernel, forms, item_bytes = "gspmm_total", _COMMON_SUMS, accumulator(out.dtype).itemsize
    if reduce in ("max", "min"):  # Each value has its edge beside it.
        kernel, forms, item_bytes = "gspmm_extreme", _COMMON_EXTREMES, 16 if pack == 1 else item_bytes + 4
    if pack > 1:
        kernel += forms.get(_kind(op, how), "")
    fields = REDUCTIONS.index(reduce), out, indices(argmax), message
    reduce_packs("gspmm", variant(kernel, out.dtype, pack), groups, out.shape[1] // pack, pack * item_bytes, fields)


def edge_softmax(graph: Graph, logits: DeviceArray, out: DeviceArray) -> None:
    softmax(graph.groups(1), graph.ids(1), logits, out)


def softmax(groups: Groups, ids: DeviceArray, logits: DeviceArray, out: DeviceArray) -> None:
    heads = logits.shape[1]
    denominators = empty((groups.indptr.size - 1, heads, 2), accumulator(out.dtype), out)
    fields = indices(groups.order), logits, heads, denominators
    reduce_packs(
        "edge_softmax", variant("softmax_denominators", out.dtype), groups, heads, denominators.strides[1], fields
    )
    weights = indices(ids), logits, denominators, out, out.size, divisor(heads)
    launch("edge_softmax", variant("softmax_weights", out.dtype), -(-out.size // STEP), weights)
