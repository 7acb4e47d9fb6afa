"""A checked sparsity pattern, and the forms of it that kernels read, each built on first use."""

from collections.abc import Callable
from typing import Protocol, Self, TypeVar

from sparseops._backends.dispatch import backend_of
from sparseops._backends.interface import Plans, RowGroups
from sparseops._backends.layout import contiguous, copy_of, move
from sparseops._core.arrays import Dense, HostArray
from sparseops._core.dtypes import INT64, index_dtype, promote
from sparseops._core.tracking import Mirrored

_Form = TypeVar("_Form")
# A pattern's format, by its compressed axis.
FORMATS = {0: "csr", 1: "csc", None: "coo"}


class AnyPattern(Protocol):
    """A `Pattern`, or a tracker's stand-in whose indices are still in its library's arrays."""

    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def nnz(self) -> int: ...
    @property
    def device(self) -> str: ...
    @property
    def compressed_axis(self) -> int | None: ...
    @property
    def transposed(self) -> bool: ...
    @property
    def plans(self) -> Plans | None: ...
    @property
    def T(self) -> Self: ...
    def resolve(self) -> "Pattern":
        """The checked pattern, or an error if the indices cannot be read now."""


class BlockForms:
    """The cached forms of a pattern's entries that batches use, keyed by the number of items."""

    __slots__ = ("overlaid", "repeated", "starts")

    def __init__(self) -> None:
        self.repeated: dict[int, Entries] = {}
        # Also by whether the rows, and the columns, are overlaid.
        self.overlaid: dict[tuple[int, tuple[bool, bool]], Entries] = {}
        self.starts: dict[int, HostArray] = {}  # Where each item's entries begin.


class Entries(Mirrored):
    """Entries in a fixed order: (indptr, indices) if `compressed` along axis 0, or else their two coordinates.

    Unless they are `kept`, the arrays are the caller's, and serve a single call.

    Threads may race to fill a cache. Each stores a finished, equal value, so no lock is needed, and none can be
    left held by a fork.
    """

    def __init__(self, arrays: tuple[Dense, Dense], shape: tuple[int, int], *, compressed: bool, kept: bool) -> None:
        self.arrays, self.shape, self.compressed = arrays, shape, compressed
        self.nnz, self.device = arrays[1].shape[0], arrays[1].device
        self.index_dtype = index_dtype(*shape, self.nnz)
        self.plans = backend_of(self.device).pattern_plans() if kept else None
        self.block_forms = BlockForms()
        self._ids: list[Dense | None] = [None, None]
        self._groups: list[RowGroups[Dense] | None] = [None, None]
        self._condensed: list[tuple[Entries, Dense] | None] = [None, None]
        self._longest = backend_of(self.device).entries.longest_rows(arrays, shape, compressed) if kept else None

    def ids(self, axis: int) -> Dense:
        ids = self._ids[axis]
        if ids is None:
            ids = self._ids[axis] = self._new_ids(axis) if self.plans is None else self._once(self._new_ids, axis)
        return ids

    def groups(self, axis: int) -> RowGroups[Dense]:
        groups = self._groups[axis]
        if groups is None:
            groups = self._new_groups(axis) if self.plans is None else self._once(self._new_groups, axis)
            self._groups[axis] = groups
        return groups

    def condensed(self, axis: int) -> "tuple[Entries, Dense]":
        """The entries with the ids of `axis` replaced by their ranks, and the distinct ids in rising order."""
        if (form := self._condensed[axis]) is None:
            found = backend_of(self.device).entries.renumbered([self.ids(axis)])
            entries = self.with_ids(axis, found.ids[0], found.distinct.size, kept=self.plans is not None)
            self._condensed[axis] = form = entries, found.distinct
        return form

    def with_ids(self, axis: int, ids: Dense, size: int, *, kept: bool) -> "Entries":
        """The entries with new `ids`, all below `size`, along an axis that is not compressed."""
        arrays, shape = list(self.arrays), list(self.shape)
        arrays[axis], shape[axis] = contiguous(ids, arrays[axis].dtype), max(size, 1)
        return Entries((arrays[0], arrays[1]), (shape[0], shape[1]), compressed=self.compressed, kept=kept)

    def _once(self, make: Callable[[int], _Form], axis: int) -> _Form:
        return backend_of(self.device).memory.once(self.arrays[1], make, axis)

    def _new_ids(self, axis: int) -> Dense:
        if not (self.compressed and axis == 0):
            return contiguous(self.arrays[axis], self.index_dtype)
        backend = backend_of(self.device)
        ids = backend.memory.empty((self.nnz,), self.index_dtype, self.arrays[1])
        backend.pattern.expand(self.groups(0).indptr, ids)
        return ids

    def _new_groups(self, axis: int) -> RowGroups[Dense]:
        if self.compressed and axis == 0:
            groups = RowGroups(contiguous(self.arrays[0], self.index_dtype), self.ids(1), None)
        else:
            group = backend_of(self.device).pattern.group
            groups = group(self.ids(axis), self.ids(1 - axis), self.shape[axis], self.plans is not None)
        groups.longest = self._longest[axis] if self._longest else None
        return groups


class Pattern:
    """`Entries` as a matrix has them, or as its transpose does. It implements `CheckedPattern`."""

    __slots__ = ("__weakref__", "compressed_axis", "device", "entries", "nnz", "plans", "shape", "transposed")

    def __init__(self, entries: Entries, transposed: bool = False) -> None:
        self.entries, self.transposed = entries, transposed
        self.shape = (entries.shape[1], entries.shape[0]) if transposed else entries.shape
        self.nnz, self.device, self.plans = entries.nnz, entries.device, entries.plans
        self.compressed_axis = int(transposed) if entries.compressed else None

    @property
    def T(self) -> "Pattern":
        return Pattern(self.entries, not self.transposed)

    @property
    def arrays(self) -> tuple[Dense, Dense]:
        """The index arrays: (indptr, indices) or (row, col)."""
        first, second = self.entries.arrays
        return (second, first) if self.transposed and self.compressed_axis is None else (first, second)

    def resolve(self) -> Self:
        return self

    def ids(self, axis: int) -> Dense:
        return self.entries.ids(axis ^ self.transposed)

    def groups(self, axis: int) -> RowGroups[Dense]:
        return self.entries.groups(axis ^ self.transposed)

    def keep_index_width(self) -> None:
        if self.entries.arrays[1].dtype == INT64:
            self.entries.index_dtype = INT64

    def kept(self) -> "Pattern":
        """The same pattern, in memory that outlasts the call."""
        if self.plans is not None:
            return self
        first, second = self.entries.arrays
        return self._stored_in(copy_of(first, first.dtype), copy_of(second, second.dtype))

    def moved(self, device: str) -> "Pattern":
        first, second = self.entries.arrays
        return self._stored_in(move(first, device), move(second, device))

    def _stored_in(self, first: Dense, second: Dense) -> "Pattern":
        old = self.entries
        return Pattern(Entries((first, second), old.shape, compressed=old.compressed, kept=True), self.transposed)

    def by_rows(self) -> "tuple[Pattern, Dense | None]":
        """The pattern as CSR, and each entry's original position; None if the entries keep their order."""
        groups = self.groups(0)
        return self._converted(groups.indptr, groups.indices, compressed=True), groups.order

    def as_coordinates(self) -> "Pattern":
        return self._converted(self.ids(0), self.ids(1), compressed=False)

    def _converted(self, first: Dense, second: Dense, *, compressed: bool) -> "Pattern":
        dtype = promote(self.entries.arrays[1].dtype, self.entries.index_dtype)
        arrays = contiguous(first, dtype), contiguous(second, dtype)
        return Pattern(Entries(arrays, self.shape, compressed=compressed, kept=True))
