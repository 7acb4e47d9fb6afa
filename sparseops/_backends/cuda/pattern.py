"""Checking index arrays, and building a pattern's row groups."""

from sparseops._backends.cuda.launch import WARP, indices, launch, launch_steps
from sparseops._backends.cuda.memory import new_verdict, take, to_host
from sparseops._backends.interface import RowGroups
from sparseops._core.dtypes import INT64
from sparseops._cuda.array import DeviceArray, empty

# The sort takes this many bits of the keys in each pass, as in src_cuda/pattern/pattern.cu.
DIGIT_BITS = 8
# Each warp of the sort owns a span of the keys. More spans fill a large device; each needs a table of counts.
MOST_SPANS = 8192
SHORTEST_SPAN = 1024


def _find_first(kernel: str, values: DeviceArray, count: int, limit: int) -> int:
    """The first of `count` positions that a kernel objects to, or -1. This waits for the device."""
    if count == 0:
        return -1
    first = new_verdict(values)
    launch("pattern", kernel, count, indices(values), count, limit, first)
    return int(to_host(first))


def first_outside(values: DeviceArray, limit: int) -> int:
    return _find_first("first_outside", values, values.size, limit)


def first_decrease(indptr: DeviceArray) -> int:
    return _find_first("first_fall", indptr, max(indptr.size - 1, 0), 0)


def count_below(ordered: DeviceArray, out: DeviceArray, *, slope: int = 0, start: int = 0, step: int = 1) -> None:
    """out[i] = how many positions p have ordered[p] + slope * p < start + step * i."""
    if out.size:
        search = ordered.size, slope, start, step
        launch("pattern", "count_below", out.size, indices(ordered), search, indices(out), out.size)


def _ends(indptr: DeviceArray) -> DeviceArray:
    return indptr.strided((indptr.size - 1,), indptr.strides, indptr.itemsize)


def rows_ended(indptr: DeviceArray, count: int, step: int, *, ends_are_items: bool = False) -> DeviceArray:
    """For i below `count`, how many rows end within the first step * i items: entries, and on request ends too."""
    rows = empty((count,), INT64, indptr)
    count_below(_ends(indptr), rows, slope=ends_are_items, start=not ends_are_items, step=step)
    return rows


def expand(indptr: DeviceArray, out: DeviceArray) -> None:
    count_below(_ends(indptr), out, start=1)


def group(keys: DeviceArray, others: DeviceArray, rows: int, is_kept: bool) -> RowGroups[DeviceArray]:
    indptr, grouped, order = (empty((length,), keys.dtype, keys) for length in (rows + 1, keys.size, keys.size))
    count_below(_sort(keys, rows - 1, order, grouped) if keys.size else keys, indptr)
    take(others, order, grouped)
    # Asking whether the keys were in order waits for the device, as only the check of a new pattern has done already.
    is_shuffled = is_kept or first_decrease(keys) >= 0
    return RowGroups(indptr, grouped, order) if is_shuffled else RowGroups(indptr, others, None)


def span_for(count: int) -> int:
    """How many of that many items each warp owns."""
    return max(SHORTEST_SPAN, -(-count // (MOST_SPANS * WARP)) * WARP)


def _sort(keys: DeviceArray, largest: int, order: DeviceArray, spare: DeviceArray) -> DeviceArray:
    """Return the keys sorted, and write where each came from. `spare`, of their size, may be overwritten."""
    count, digits = keys.size, 1 << DIGIT_BITS
    span = span_for(count)
    spans = -(-count // span)
    tables = empty((digits, spans), INT64, keys), empty((digits,), INT64, keys)
    shifts = range(0, max(largest.bit_length(), 1), DIGIT_BITS)
    # The passes alternate between two pairs of arrays, and the last one writes the first pair.
    pairs = [(spare, order)]
    if len(shifts) > 1:
        pairs.append((empty(keys.shape, keys.dtype, keys), empty(keys.shape, keys.dtype, keys)))
    warps = {"sort_count": spans, "sort_scan": digits, "sort_scatter": spans}
    steps, so_far = [(kernel, warps[kernel] * WARP, b"") for kernel in warps], None
    for later, shift in zip(reversed(range(len(shifts))), shifts, strict=True):
        fields = tuple(map(indices, (keys, so_far, *pairs[later % 2]))), count, span, spans, shift, tables
        launch_steps("pattern", steps, fields)
        keys, so_far = pairs[later % 2]
    return keys
