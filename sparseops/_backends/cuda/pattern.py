"""Checking index arrays, sorting them, and building a pattern's row groups."""

from typing import NamedTuple

from sparseops._backends.cuda.launch import WARP, divisor, indices, launch, launch_steps
from sparseops._backends.cuda.memory import copy_of, take, to_host
from sparseops._backends.cuda.scan import spans_of
from sparseops._backends.cuda.verdicts import new_verdict, read_verdict
from sparseops._backends.interface import CheckedPattern, Plans, RowGroups
from sparseops._core.dtypes import INT64, DType
from sparseops._cuda.array import DeviceArray, empty

# The sort takes this many bits of the keys in each pass, as in src_cuda/pattern/sort.cuh.
DIGIT_BITS = 8


class SortedEntries(NamedTuple):
    """A pattern's entries in the order of their index along one axis, and then along the other."""

    major: DeviceArray
    minor: DeviceArray
    order: DeviceArray | None  # As in `RowGroups`.


def _check(
    kernel: str, values: DeviceArray, count: int, limit: int = 0, ties: DeviceArray | None = None
) -> DeviceArray:
    """Launch a checking kernel on `count` positions, and return its verdict: what it found, or -1."""
    verdict = new_verdict(values)
    if count > 0:
        launch("pattern", kernel, count, indices(values), indices(ties), count, limit, verdict)
    return verdict


def _find_decrease(values: DeviceArray, ties: DeviceArray | None = None) -> DeviceArray:
    return _check("first_decrease", values, values.size - 1, ties=ties)


def first_outside(values: DeviceArray, limit: int) -> int:
    return read_verdict(_check("first_outside", values, values.size, limit)) if values.size else -1


def copy_in_range(values: DeviceArray, limit: int, dtype: DType) -> DeviceArray | None:
    copy = copy_of(values, dtype)
    return copy if first_outside(copy, limit) < 0 else None


def first_decrease(indptr: DeviceArray) -> int:
    return read_verdict(_find_decrease(indptr)) if indptr.size > 1 else -1


def count_groups(index: DeviceArray) -> int:
    return ~int(to_host(_check("largest_index", index, index.size))) % 2**64


def clamped(index: DeviceArray, size: int) -> DeviceArray:
    out = empty(index.shape, index.dtype, index)
    if out.size:
        launch("pattern", "clamp_indices", out.size, indices(index), 1, size - 1, indices(out), out.size)
    return out


def one_row(length: int, like: DeviceArray) -> DeviceArray:
    """The indptr [0, length], made without waiting for a copy from the host."""
    out = empty((2,), INT64, like)
    launch("pattern", "clamp_indices", 2, indices(None), length, length, indices(out), 2)
    return out


def count_below(
    ordered: DeviceArray, out: DeviceArray, *, slope: int = 0, start: int = 0, step: int = 1, base: int = 0
) -> None:
    """out[i] = base + how many positions p have ordered[p] + slope * p < start + step * i."""
    if out.size:
        search = ordered.size, slope, start, step, base
        launch("pattern", "count_below", out.size, indices(ordered), search, indices(out), out.size)


def unravel(places: DeviceArray, width: int, rows: DeviceArray | None, columns: DeviceArray) -> None:
    """Write `places // width` to `rows`, if that is given, and `places % width` to `columns`."""
    if places.size:
        fields = indices(places), divisor(width), indices(rows), indices(columns), places.size
        launch("pattern", "unravel_places", places.size, fields)


def taken(source: DeviceArray, order: DeviceArray) -> DeviceArray:
    """`source[order]` in a new array."""
    take(source, order, out := empty(order.shape, source.dtype, source))
    return out


def rows_ended(indptr: DeviceArray, count: int, step: int, *, ends_are_items: bool = False) -> DeviceArray:
    """For i below `count`, how many rows end within the first step * i items.

    The items are the entries, and with `ends_are_items` each row's end too, as in a merge path.
    """
    rows = empty((count,), INT64, indptr)
    count_below(indptr[1:], rows, slope=ends_are_items, start=not ends_are_items, step=step)
    return rows


def expand(indptr: DeviceArray, out: DeviceArray) -> None:
    count_below(indptr[1:], out, start=1)


def indptr_of(ordered: DeviceArray, rows: int, dtype: DType) -> DeviceArray:
    """The indptr of entries whose rows, `ordered`, never decrease."""
    count_below(ordered, indptr := empty((rows + 1,), dtype, ordered))
    return indptr


def bare_rows(indptr: DeviceArray, end: int, order: DeviceArray | None = None) -> RowGroups[DeviceArray]:
    """`RowGroups` with no real `indices`, for a kernel that reads none. No row goes beyond position `end`."""
    return RowGroups(indptr, indptr.strided((end,), (0,)), order)


def group(keys: DeviceArray, others: DeviceArray, rows: int, is_kept: bool) -> RowGroups[DeviceArray]:
    # Asking whether the keys are in order waits for the device. Only a pattern that serves one call may do so,
    # since its check has just waited anyway.
    if not is_kept and first_decrease(keys) < 0:
        return RowGroups(indptr_of(keys, rows, keys.dtype), others, None)
    ordered, order = sort(keys, rows, keys.dtype)
    return RowGroups(indptr_of(ordered, rows, keys.dtype), taken(others, order), order)


class SortingPlans(Plans):
    """A pattern's sorted entries, by the major axis of the entries as they are stored."""

    def __init__(self) -> None:
        super().__init__()
        self.sorted_entries: dict[int, SortedEntries] = {}


def sorted_entries(pattern: CheckedPattern[DeviceArray], axis: int) -> SortedEntries:
    """The entries sorted by `axis` and then by the other, using no array as long as an axis.

    The first call for a pattern waits for the device.
    """
    plans: SortingPlans = pattern.plans or SortingPlans()
    if (key := axis ^ pattern.transposed) not in plans.sorted_entries:
        major, minor, order = pattern.ids(axis), pattern.ids(1 - axis), None
        if int(to_host(_find_decrease(major, minor))) >= 0:
            order = sort(minor, pattern.shape[1 - axis], minor.dtype)[1]
            major, order = sort(taken(major, order), pattern.shape[axis], minor.dtype, order)
            minor = taken(minor, order)
        plans.sorted_entries[key] = SortedEntries(major, minor, order)
    return plans.sorted_entries[key]


def sort(
    keys: DeviceArray, limit: int, dtype: DType, payload: DeviceArray | None = None
) -> tuple[DeviceArray, DeviceArray]:
    """Stably sort keys below `limit`. Return them, and their payloads in `dtype`: by default their positions."""
    (span, spans), digits = spans_of(keys.size), 1 << DIGIT_BITS
    shifts = range(0, max((limit - 1).bit_length(), 1), DIGIT_BITS)
    # The passes alternate between two pairs of arrays.
    pairs = [(empty(keys.shape, keys.dtype, keys), empty(keys.shape, dtype, keys)) for _ in shifts[:2]]
    if keys.size == 0:
        return pairs[0]
    tables = empty((digits, spans), INT64, keys), empty((digits,), INT64, keys), _find_decrease(keys)
    warps = {"sort_count": spans, "sort_scan": digits, "sort_scatter": spans}
    steps = [(kernel, warps[kernel] * WARP, b"") for kernel in warps]
    for number, shift in enumerate(shifts):
        fields = tuple(map(indices, (keys, payload, *pairs[number % 2]))), keys.size, span, spans, shift, tables
        launch_steps("pattern", steps, fields)
        keys, payload = pairs[number % 2]
    return pairs[(len(shifts) - 1) % 2]
