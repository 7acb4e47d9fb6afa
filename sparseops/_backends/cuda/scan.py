"""Prefix sums, and lists of the positions that meet a condition: the launch side of src_cuda/pattern/scan.cuh."""

from sparseops._backends.cuda.launch import WARP, Field, indices, launch, launch_steps
from sparseops._backends.cuda.memory import to_host
from sparseops._core.dtypes import INT64, DType
from sparseops._cuda.array import DeviceArray, empty

# Each warp of a scan or a sort owns a span of the items. More spans fill a large device; each needs counts of its own.
MOST_SPANS = 8192
SHORTEST_SPAN = 1024

_TALLIES = ("values", "changes", "falsehoods", "truths")


def spans_of(count: int) -> tuple[int, int]:
    """The length of the spans into which that many items are cut, and their number."""
    span = max(SHORTEST_SPAN, -(-count // (MOST_SPANS * WARP)) * WARP)
    return span, max(-(-count // span), 1)


class _Scan:
    """A scan in three launches. Making it runs the first two, which leave the total on the device."""

    def __init__(self, tally: str, first: DeviceArray, second: DeviceArray | None = None) -> None:
        span, spans = spans_of(first.size)
        totals, self._threads = empty((spans + 1,), INT64, first), spans * WARP
        self._fields: Field = _TALLIES.index(tally), indices(first), indices(second), first.size, span, spans, totals
        steps = [("scan_count", self._threads, b""), ("scan_totals", WARP, b"")]
        launch_steps("pattern", steps, self._fields, indices(None))
        self._total = totals[spans]

    def write(self, length: int, dtype: DType) -> DeviceArray:
        out = empty((length + 1,), dtype, self._total)
        launch("pattern", "scan_write", self._threads, self._fields, indices(out))
        return out

    def positions(self, dtype: DType) -> DeviceArray:
        return self.write(int(to_host(self._total)), dtype)


def prefix_sums(counts: DeviceArray) -> DeviceArray:
    """The indptr, in int64, of rows with those lengths."""
    return _Scan("values", counts).write(counts.size, INT64)


def run_starts(keys: DeviceArray, second_keys: DeviceArray | None, dtype: DType) -> DeviceArray:
    """The indptr of the runs of equal keys, or of equal pairs. This waits for the device."""
    return _Scan("changes", keys, second_keys).positions(dtype)


def places_where(flags: DeviceArray, truth: bool) -> DeviceArray:
    """The C-order int64 positions at which contiguous bools equal `truth`. This waits for the device."""
    return _Scan("truths" if truth else "falsehoods", flags).positions(INT64)[:-1]
