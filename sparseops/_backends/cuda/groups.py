"""Reductions over groups of rows, and the gradients of max and min.

Where it can, the kernel of `gspmm` reduces a group as a destination's edges.
"""

from sparseops._backends.cuda import graph
from sparseops._backends.cuda.launch import divisor, indices, launch, variant
from sparseops._backends.cuda.pattern import bare_rows, clamped, count_groups, indptr_of, sort
from sparseops._backends.cuda.rows import reduce_packs
from sparseops._backends.interface import CheckedPattern, Features, RowGroups
from sparseops._core.broadcast import merge_loops
from sparseops._core.dtypes import accumulator, index_dtype
from sparseops._cuda.array import DeviceArray

__all__ = ["clamped", "count_groups", "scatter", "segment", "softmax", "spread_to_argmax", "sum_from_argmax"]

# The state of an integer reduction holds a sum, an extreme and its row.
_INTEGER_STATE_BYTES = 24
_SIGN_BIT = -(2**63)


def whole_rows(width: int) -> Features:
    """The `Features` of two operands whose rows are as wide as the result's."""
    return Features(merge_loops((width,), [(1,), (1,)]), 1)


def _grouped(index: DeviceArray, size: int) -> RowGroups[DeviceArray]:
    dtype = index_dtype(index.size, size)
    ordered, order = sort(index, size, dtype)
    return bare_rows(indptr_of(ordered, size, dtype), index.size, order)


def reduce_groups(
    reduce: str, src: DeviceArray, groups: RowGroups[DeviceArray], argmax: DeviceArray | None, out: DeviceArray
) -> None:
    """Reduce each group into a row of `out`. The groups' entries are rows of `src`."""
    width, flip = out.shape[1], 0
    if src.dtype.kind in "iu":
        kernel, state_bytes = "segment_integers", _INTEGER_STATE_BYTES
        flip = (_SIGN_BIT if src.dtype.kind == "u" else 0) ^ (-1 if reduce == "min" else 0)
    elif reduce == "logsumexp":
        kernel, state_bytes = variant("logsumexp", out.dtype), 2 * accumulator(out.dtype).itemsize
    else:
        graph.reduce_messages(groups, "copy_rhs", reduce, src, src, whole_rows(width), argmax, out)
        return
    rows = indices(groups.order), src, src.strides[0] // src.itemsize, width
    reduce_packs("groups", kernel, groups, width, state_bytes, rows, out, indices(argmax), reduce == "sum", flip)


def scatter(reduce: str, src: DeviceArray, index: DeviceArray, argmax: DeviceArray | None, out: DeviceArray) -> None:
    reduce_groups(reduce, src, _grouped(index, out.shape[0]), argmax, out)


def segment(reduce: str, src: DeviceArray, indptr: DeviceArray, argmax: DeviceArray | None, out: DeviceArray) -> None:
    reduce_groups(reduce, src, bare_rows(indptr, src.shape[0]), argmax, out)


def softmax(src: DeviceArray, index: DeviceArray, size: int, out: DeviceArray) -> None:
    graph.softmax(_grouped(index, size), index, src, out)


def spread_to_argmax(values: DeviceArray, index: DeviceArray, argmax: DeviceArray, out: DeviceArray) -> None:
    fields = values, indices(index), indices(argmax), out, out.size, out.itemsize, divisor(out.shape[1])
    launch("groups", "spread_to_argmax", out.size, fields)


def sum_from_argmax(g: CheckedPattern[DeviceArray], values: DeviceArray, argmax: DeviceArray, out: DeviceArray) -> None:
    edges, width, kernel = g.groups(0), out.shape[1], variant("sum_from_argmax", out.dtype)
    fields = indices(edges.indices), indices(edges.order), values, values.strides[0] // values.itemsize, width
    reduce_packs("groups", kernel, edges, width, accumulator(out.dtype).itemsize, fields, out, indices(argmax))
