"""The small jobs of a matrix's methods: launches of the kernels in src_cuda/entries."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from sparseops._backends.cuda.elementwise import elementwise
from sparseops._backends.cuda.launch import divisor, indices, launch
from sparseops._backends.cuda.memory import copy, copy_of, filled, to_host
from sparseops._backends.cuda.pattern import count_below, count_groups, expand, sort, taken, unravel
from sparseops._backends.cuda.rows import log2_chunk_for
from sparseops._backends.cuda.scan import places_where, run_starts
from sparseops._backends.interface import ARITHMETIC, Elementwise, Renumbered
from sparseops._core.broadcast import LoopNest
from sparseops._core.dtypes import FLOAT64, INT32, INT64, NUMBERS, DType, index_dtype, name_of, native
from sparseops._cuda.array import DeviceArray, empty, is_contiguous

# Renumbering waits for the device and gets no launch plan, so it is done only to save memory.
FEW_IDS = 1 << 24

_BOOL = np.dtype(bool)


def ones(count: int, like: DeviceArray) -> DeviceArray:
    return _converted(filled((), _BOOL, like, 1).strided((count,), (0,)), FLOAT64)


def arange(count: int, dtype: DType, like: DeviceArray) -> DeviceArray:
    out = empty((count,), dtype, like)
    if count:
        launch("entries", "count_up", count, indices(out), count)
    return out


def _converted(array: DeviceArray, dtype: DType) -> DeviceArray:
    """The array contiguous and in `dtype`; copied only if it is not so already."""
    return array if is_contiguous(array, dtype, 0) else copy_of(array, dtype)


def map_values(operation: str, values: DeviceArray, scalars: Sequence[complex]) -> DeviceArray:
    if operation == "copy" or (operation == "conjugate" and values.dtype.kind != "c"):
        return values
    out, factor = empty(values.shape, values.dtype, values), np.array(scalars or [0], values.dtype)
    fields = NUMBERS.index(name_of(values.dtype)), list(ARITHMETIC).index(operation), factor.tobytes().ljust(16, b"\0")
    if out.size:
        launch("entries", "map_values", out.size, values, out, out.size, out.itemsize, fields)
    return out


def equal_places(first: DeviceArray, second: DeviceArray) -> DeviceArray:
    differences = empty(first.shape, first.dtype, first)
    if first.size:
        loops = LoopNest(first.shape, (differences.strides,) * 3)
        elementwise(Elementwise("bitwise_xor", (first.dtype,) * 3, loops), first, second, differences, False)
    return places_where(_converted(differences, _BOOL), False)


def nonzeros(dense: DeviceArray) -> tuple[DeviceArray, DeviceArray, DeviceArray, DeviceArray]:
    (rows, columns), items = dense.shape, _converted(dense, native(dense.dtype)).reshape((dense.size,))
    places = places_where(_converted(items, _BOOL), True)
    dtype = index_dtype(columns, places.size)
    indptr, minor = empty((rows + 1,), dtype, dense), empty(places.shape, dtype, dense)
    count_below(places, indptr, step=columns)
    unravel(places, columns, None, minor)
    return indptr, minor, taken(items, places), places


def renumbered(arrays: Sequence[DeviceArray]) -> Renumbered[DeviceArray]:
    """Number the ids of several index arrays together. Counting the distinct ones waits for the device."""
    spans = list(pairwise(accumulate((each.size for each in arrays), initial=0)))
    count = spans[-1][1]
    joined, dtype = empty((count,), INT64, arrays[0]), index_dtype(count)
    if count == 0:
        return Renumbered([joined] * len(arrays), joined)
    for array, (start, end) in zip(arrays, spans, strict=True):
        copy(array, joined[start:end])
    ordered, order = sort(joined, count_groups(joined), dtype)
    starts = run_starts(ordered, None, dtype)
    expand(starts, ranks := empty((count,), dtype, joined))
    _, ids = sort(order, count, dtype, ranks)  # Back in the order in which they came.
    return Renumbered([ids[start:end] for start, end in spans], taken(ordered, starts[:-1]))


def longest_rows(arrays: Sequence[DeviceArray], shape: tuple[int, int], compressed: bool) -> tuple[int, int]:
    """A bound on the longest row along each axis: a chunk's length if no row is longer, and otherwise nnz."""
    nnz = arrays[1].size
    if nnz <= 2 * (chunk := 1 << log2_chunk_for(nnz)):
        return nnz, nnz
    is_long = filled((2,), INT32, arrays[1], 0)
    for axis, array in enumerate(arrays):
        # With fewer tallies than rows, some rows share one, which can only overstate their lengths.
        size = min(shape[axis], nnz)
        tallies = None if compressed and axis == 0 else filled((size,), INT32, array, 0)
        count = shape[0] if tallies is None else nnz
        launch("entries", "find_long_row", count, indices(array), count, tallies, divisor(size), chunk, is_long[axis])
    first, second = to_host(is_long)
    return nnz if first else chunk, nnz if second else chunk
