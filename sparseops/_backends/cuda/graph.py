"""Launches of the kernels in src_cuda/graph."""

from functools import lru_cache
from math import prod

from sparseops._backends.cuda.launch import STEP, Field, divisor, indices, launch, nest, pack_size, variant
from sparseops._backends.cuda.products import dot, operand
from sparseops._backends.cuda.rows import log2_columns_for, reduce_packs, reduce_rows
from sparseops._backends.interface import MESSAGES, REDUCTIONS, CheckedPattern, Features, RowGroups
from sparseops._core.broadcast import LoopNest, merge_loops
from sparseops._core.dtypes import accumulator
from sparseops._cuda.array import DeviceArray, empty

Ids = DeviceArray | None
Graph = CheckedPattern[DeviceArray]
Groups = RowGroups[DeviceArray]


def _message(
    op: str, lhs: DeviceArray, lhs_ids: Ids, rhs: DeviceArray, rhs_ids: Ids, how: Features, out: DeviceArray
) -> tuple[int, Field]:
    """The pack size, and a `Message`. Along the innermost loop an operand is contiguous, or one item throughout."""
    sizes, strides = how.nest
    pack = pack_size(out, *(array for array, steps in zip((lhs, rhs), strides, strict=True) if steps[-1]))
    pack = 1 if sizes[-1] % pack else pack
    operands = operand(lhs, lhs_ids, not strides[0][-1]), operand(rhs, rhs_ids, not strides[1][-1])
    return pack, (MESSAGES.index(op.partition("_")[0]), *operands, _places(how.nest, pack))


@lru_cache(maxsize=256)
def _places(features: LoopNest, pack: int) -> bytes:
    """The last fields of a `Message`."""
    sizes, strides = features
    loops = merge_loops((*sizes[:-1], sizes[-1] // pack), [(*steps[:-1], steps[-1] * pack) for steps in strides])
    return divisor(prod(loops.sizes)) + nest(loops.sizes, *loops.strides)


def gsddmm(
    op: str, lhs: DeviceArray, lhs_ids: Ids, rhs: DeviceArray, rhs_ids: Ids, how: Features, out: DeviceArray
) -> None:
    if op == "dot":
        dot(lhs, lhs_ids, rhs, rhs_ids, how, out)
        return
    pack, message = _message(op, lhs, lhs_ids, rhs, rhs_ids, how, out)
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
    pack, message = _message(op, lhs, groups.order if op == "copy_rhs" else groups.indices, rhs, groups.order, how, out)
    if reduce in ("sum", "mean"):
        kernel, item_bytes = "gspmm_total", accumulator(out.dtype).itemsize
    else:
        kernel, item_bytes = "gspmm_extreme", 16  # An edge and a value.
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


def attention(
    graph: Graph,
    query: DeviceArray,
    key: DeviceArray,
    value: DeviceArray,
    scale: float,
    bias: DeviceArray | None,
    out: DeviceArray,
) -> None:
    groups, (_, heads, value_width), key_width = graph.groups(1), out.shape, key.shape[2]
    pack = pack_size(query, key, value, out)
    log2_columns = log2_columns_for(max(key_width, value_width) // pack)
    slices_per_head = -(-value_width // pack >> log2_columns)
    state_bytes = (2 + max(pack, 2)) * accumulator(out.dtype).itemsize
    operands = operand(query, None), operand(key, groups.indices), operand(value, None)
    biases = operand(bias, None if bias is None else groups.order, bias is not None and bias.shape[1] == 1)
    fields = operands, biases, out, heads, key_width, value_width, divisor(slices_per_head), float(scale)
    kernel = variant("attention", out.dtype, pack)
    reduce_rows("attention", kernel, groups, log2_columns, heads * slices_per_head, state_bytes, fields)
