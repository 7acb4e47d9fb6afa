"""The one cache of prepared patterns, which finds them by the content of a caller's index tensors.

PyTorch does not count writes through `.data`, NumPy or a collective, so neither identity nor version proves that a
tensor is unchanged. A sample picks the candidates, and a hit is proved by comparing every index with the private copy.

There is no lock, so a fork, a signal handler or a finaliser can find none held. Each change is one operation on a dict.
Threads that race may prepare a pattern twice, or drop one early.
"""

import weakref
from collections.abc import Hashable
from itertools import count
from operator import attrgetter
from typing import Any

from torch import Tensor

from sparseops._adapters.registry import Parts
from sparseops._adapters.torch import TORCH
from sparseops._backends.cpu.pattern import copy_in_range, equals_copy, first_decrease, is_index_vector, sample_hash
from sparseops._core.dtypes import index_dtype
from sparseops._integrations.torch.footprint import reachable_bytes
from sparseops._sparse.checks import checked_pattern, checked_shape
from sparseops._sparse.pattern import Entries, Pattern

# For all patterns and their forms. A graph takes 25 to 60 bytes an edge once it has been trained on.
BYTE_LIMIT = 192 << 20
# This many of the latest patterns stay whatever their size, while the tensor in which each was last found lives.
# Otherwise a graph that exceeds the limit would be prepared on every call.
_ALWAYS_KEPT = 4
# Enough patterns for a graph of hundreds of relations. Each sweep visits them all.
_MAX_PATTERNS = 512
# The most patterns that are kept with equal sizes and samples. A miss may compare them all.
_CANDIDATES = 4
# Forms are added after a pattern is handed out, so the cache is measured again each time that it has served this much.
_SWEEP_BYTES = 8 << 20


class Prepared:
    """A cached pattern, and in `derived` what its users have built from it. Both count towards the limit."""

    __slots__ = ("_last_sweep", "_last_use", "_nbytes", "_slot", "_storage", "derived", "pattern")

    def __init__(self, pattern: Pattern, slot: Hashable) -> None:
        self.pattern, self._slot = pattern, slot
        self.derived: dict[Hashable, Any] = {}
        self._nbytes = pattern.entries.arrays[1].itemsize * sum(each.size for each in pattern.entries.arrays)
        self._last_use = self._last_sweep = 0
        self._storage: weakref.ref[Any] | None = None


class _Cache:
    def __init__(self) -> None:
        self.slots: dict[Hashable, Prepared] = {}
        self._uses = count(1)
        self._sweeps = self._served_bytes = 0
        self._is_over_limit = False

    def get(self, first: Tensor, second: Tensor, format: str, shape: tuple[int, int], prefix: str) -> Prepared | None:
        """Find or prepare a pattern. None if contiguous CPU indices make no valid one; any other fault raises."""
        views = _host_views(first, second)
        key = format, shape, second.shape, (sample_hash(views[0]), sample_hash(views[1])) if views else second.device
        oldest, oldest_use = 0, float("inf")
        for number in range(_CANDIDATES):
            found = self.slots.get((key, number))
            if found is not None and _are_equal(found.pattern.entries, first, second, views):
                break
            if (use := 0 if found is None else found._last_use) < oldest_use:
                oldest, oldest_use = number, use
        else:
            parts = Parts(format, first, second, None, shape)
            pattern = _narrowed_pattern(views, format, shape) if views else checked_pattern(parts, prefix)
            if pattern is None:
                return None
            found = self.slots[key, oldest] = Prepared(pattern, (key, oldest))
        found._last_use, found._last_sweep = next(self._uses), self._sweeps
        found._storage = weakref.ref(second.untyped_storage(), self._note_freed_tensor)
        self._served_bytes += found._nbytes
        if self._served_bytes >= _SWEEP_BYTES or len(self.slots) > _MAX_PATTERNS:
            self._sweep()
        return found

    def _sweep(self) -> None:
        """Measure the patterns, and evict those over the limits.

        Each is measured 1, 2, 4... sweeps after its last use, since a backward pass adds forms later.
        """
        self._sweeps, self._served_bytes = self._sweeps + 1, 0
        if len(self.slots) > _MAX_PATTERNS:
            for each in self._latest_first()[_MAX_PATTERNS * 3 // 4 :]:
                self.slots.pop(each._slot, None)
        for each in list(self.slots.values()):
            if (self._sweeps - each._last_sweep).bit_count() == 1:
                each._nbytes = reachable_bytes(each.pattern, each.derived)
        self._evict()

    def _evict(self) -> None:
        total, self._is_over_limit = 0, False
        for rank, each in enumerate(self._latest_first()):
            total += each._nbytes
            if total <= BYTE_LIMIT:
                continue
            if rank < _ALWAYS_KEPT and each._storage is not None and each._storage() is not None:
                self._is_over_limit = True
            else:
                self.slots.pop(each._slot, None)

    def _note_freed_tensor(self, _: object) -> None:
        if self._is_over_limit:
            self._evict()

    def _latest_first(self) -> list[Prepared]:
        return sorted(self.slots.values(), key=attrgetter("_last_use"), reverse=True)


_CACHE = _Cache()


def prepared_in(first: Tensor, second: Tensor, format: str, shape: tuple[int, int], prefix: str = "") -> Prepared:
    """The cache's record for these index tensors, as a constructor takes them. Errors put `prefix` before a name."""
    while (prepared := _CACHE.get(first, second, format, shape, prefix)) is None:
        checked_pattern(Parts(format, first, second, None, shape), prefix)  # Raises, unless a thread has fixed them.
    return prepared


def pattern_in(first: Tensor, second: Tensor, format: str, shape: tuple[int, int], prefix: str = "") -> Pattern:
    """The checked pattern of `prepared_in`."""
    return prepared_in(first, second, format, shape, prefix).pattern


def prepared_if_valid(first: Tensor, second: Tensor, format: str, shape: tuple[int, int]) -> Prepared | None:
    """`prepared_in` for int32 or int64 tensors on the CPU, with None in place of its error."""
    return _CACHE.get(first, second, format, shape, "")


def has_indices(pattern: Pattern, first: Tensor, second: Tensor) -> bool:
    """Whether the tensors equal `pattern.arrays`, by comparing every index. On a GPU this waits for the device."""
    if pattern.transposed and pattern.compressed_axis is None:
        first, second = second, first
    return _are_equal(pattern.entries, first, second, _host_views(first, second))


def cached_bytes() -> int:
    """The memory that the cache holds now."""
    return reachable_bytes(*[part for each in list(_CACHE.slots.values()) for part in (each.pattern, each.derived)])


def clear() -> None:
    """Drop every cached pattern."""
    _CACHE.slots.clear()


def _host_views(first: Tensor, second: Tensor) -> tuple[Any, Any] | None:
    """The tensors as NumPy arrays, if the CPU's kernels can read them as they are."""
    if not (first.is_cpu and second.is_cpu):
        return None
    views = TORCH.view(first, "the indices"), TORCH.view(second, "the indices")
    return views if is_index_vector(views[0]) and is_index_vector(views[1]) else None


def _are_equal(entries: Entries, first: Tensor, second: Tensor, views: tuple[Any, Any] | None) -> bool:
    copies: Any = entries.arrays
    if views and entries.device == "cpu":
        return equals_copy(views[1], copies[1]) and equals_copy(views[0], copies[0])
    return all(
        str(given.device) == entries.device and not given.is_floating_point() and TORCH.wrap(copy).equal(given)
        for copy, given in zip(copies, (first, second), strict=True)
    )


def _narrowed_pattern(views: tuple[Any, Any], format: str, shape: tuple[int, int]) -> Pattern | None:
    """A pattern whose indices were checked, copied and narrowed in one pass. None if `checked_pattern` would raise."""
    sizes, nnz, compressed = checked_shape(shape), len(views[1]), format != "coo"
    rows, columns = sizes[::-1] if format == "csc" else sizes
    dtype = index_dtype(rows, columns, nnz)
    first = copy_in_range(views[0], nnz + 1 if compressed else rows, dtype)
    second = copy_in_range(views[1], columns, dtype)
    if first is None or second is None or len(first) != (rows + 1 if compressed else nnz):
        return None
    if compressed and (first[0] != 0 or first[-1] != nnz or first_decrease(first) >= 0):
        return None
    return Pattern(Entries((first, second), (rows, columns), compressed=compressed, kept=True), format == "csc")
