"""A checked sparsity pattern, and the forms of it that kernels read, each built on first use."""

import operator
from typing import Any, NamedTuple

import numpy as np

from sparseops._arrays import as_dense, copy_of, packed, require_device
from sparseops._backend import Dense, View
from sparseops._dispatch import backend
from sparseops._dtypes import INT32, INT64, DType
from sparseops._libraries import Array

_AXIS_NAMES = ("rows", "columns")

# Fewer entries than this touch so few dense rows that their order hardly matters.
_WORTH_SORTING = 1 << 15
_RUN_SAMPLES = 256


class SortedEntries(NamedTuple):
    """A pattern's entries in the order of its axis 0."""

    ids: tuple[Dense, Dense]
    places: Dense  # Where each entry is in this order.


class Pattern:
    """Entries in a fixed order: (indptr, indices) if `compressed` along axis 0, or else their two coordinates.

    Threads may race to fill a cache. Each stores a finished, equal value, so no lock is needed, and none can be
    left held by a fork.
    """

    __slots__ = (
        "__weakref__",
        "_ids",
        "_sorted",
        "_views",
        "arrays",
        "compressed",
        "index_dtype",
        "lasting",
        "nnz",
        "shape",
    )

    def __init__(self, arrays: tuple[Dense, Dense], shape: tuple[int, int], *, compressed: bool, lasting: bool) -> None:
        self.arrays, self.shape, self.compressed = arrays, shape, compressed
        self.lasting = lasting  # If not, the arrays are the caller's, and the pattern serves a single call.
        self.nnz: int = arrays[1].shape[0]
        self.index_dtype = INT32 if max(*shape, self.nnz) < 2**31 else INT64
        self._ids: list[Dense | None] = [None, None]
        self._sorted: list[SortedEntries | None] = []
        self._views: list[View | None] = [None, None]

    def keep_index_width(self) -> None:
        """Let kernels read 64-bit indices as they are: narrowing costs more than one pass over them saves."""
        if self.arrays[1].dtype == INT64:
            self.index_dtype = INT64

    def ids(self, axis: int) -> Dense:
        """Each entry's index along an axis, in entry order."""
        ids = self._ids[axis]
        if ids is None:
            if self.compressed and axis == 0:
                ids = self._new_indices(self.nnz)
                backend(ids.device).expand(self.view(0).indptr, ids)
            else:
                ids = packed(self.arrays[axis], self.index_dtype)
            self._ids[axis] = ids
        return ids

    def view(self, axis: int) -> View:
        """The entries grouped by their index along an axis."""
        view = self._views[axis]
        if view is None:
            if self.compressed and axis == 0:
                view = View(packed(self.arrays[0], self.index_dtype), self.ids(1), None)
            else:
                view = self._grouped(axis)
            self._views[axis] = view
        return view

    def sorted_entries(self) -> SortedEntries | None:
        """For shuffled entries on the CPU, an order in which those of a row follow each other. Otherwise None."""
        if not self._sorted:
            self._sorted = [self._sort() if self._is_shuffled() else None]
        return self._sorted[0]

    def _is_shuffled(self) -> bool:
        if self.compressed or not self.lasting or self.nnz < _WORTH_SORTING or self.arrays[0].device != "cpu":
            return False
        step = self.nnz // _RUN_SAMPLES
        in_runs = max(np.mean(ids[:-1:step] == ids[1::step]) for ids in self.arrays)
        is_dense_enough = self.nnz > 2 * self.shape[0]
        return is_dense_enough and in_runs < 0.25 and all(backend("cpu").first_fall(ids) >= 0 for ids in self.arrays)

    def _sort(self) -> SortedEntries:
        view, rows, places = self.view(0), self._new_indices(self.nnz), self._new_indices(self.nnz)
        backend("cpu").expand(view.indptr, rows)
        places[view.order] = np.arange(self.nnz, dtype=places.dtype)
        return SortedEntries((rows, view.indices), places)

    def _grouped(self, axis: int) -> View:
        keys, others = self.ids(axis), self.ids(1 - axis)
        device, indptr = backend(keys.device), self._new_indices(self.shape[axis] + 1)
        view = View(indptr, self._new_indices(self.nnz), self._new_indices(self.nnz))
        device.group(keys, others, view)
        if self.lasting and keys.device != "cpu":  # Asking whether the keys were in order would wait for the device.
            return view
        return view if device.first_fall(keys) >= 0 else View(indptr, others, None)

    def _new_indices(self, length: int) -> Dense:
        like = self.arrays[1]
        return backend(like.device).empty((length,), self.index_dtype, like)


def checked_pattern(
    arrays: dict[str, Array], shape: Any, *, compressed: bool, transposed: bool = False, lasting: bool = True
) -> Pattern:
    """Check a caller's two named index arrays; for a `transposed` pattern, axis 0 is the columns of `shape`."""
    sizes, axes = _checked_shape(shape), _AXIS_NAMES
    if transposed:
        sizes, axes = (sizes[1], sizes[0]), axes[::-1]
    (first_name, first), (second_name, second) = ((name, _index_array(a, name)) for name, a in arrays.items())
    require_device(second, second_name, first.device, first_name)
    # Copied before they are checked, so that no write by the caller can come in between.
    dtype, convert = _index_dtype(first, second), copy_of if lasting else packed
    first, second = convert(first, dtype), convert(second, dtype)
    if compressed:
        _check_indptr(first, first_name, sizes[0], axes[0], second.shape[0], second_name)
    elif first.shape != second.shape:
        raise ValueError(f"{first_name} has {first.shape[0]} entries, but {second_name} has {second.shape[0]}")
    else:
        _check_range(first, first_name, sizes[0], axes[0])
    _check_range(second, second_name, sizes[1], axes[1])
    return Pattern((first, second), sizes, compressed=compressed, lasting=lasting)


def _checked_shape(shape: Any) -> tuple[int, int]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise TypeError(f"shape must be a pair of integers, but it is {shape!r}") from None
    if len(sizes) != 2 or min(sizes) < 0 or max(sizes) >= 2**63 - 1:
        raise ValueError(f"shape must be two sizes from 0 to 2**63 - 2, but it is {sizes}")
    return sizes[0], sizes[1]


def _index_array(array: Array, name: str) -> Dense:
    dense = as_dense(array, name)
    if dense.dtype.kind not in "iu" and dense.size:  # NumPy reads an empty list as float64.
        raise TypeError(f"{name} must hold integers, but it has dtype {dense.dtype}")
    if dense.ndim != 1:
        raise ValueError(f"{name} must be 1-D, but it has shape {dense.shape}")
    return dense


def _index_dtype(*arrays: Dense) -> DType:
    needs_64_bits = any(a.dtype.kind in "iu" and a.itemsize >= (8 if a.dtype.kind == "i" else 4) for a in arrays)
    return INT64 if needs_64_bits else INT32


def _item(indices: Dense, position: int) -> int:
    return int(backend(indices.device).to_host(indices[position]))


def _check_indptr(indptr: Dense, name: str, size: int, axis: str, nnz: int, indices_name: str) -> None:
    if indptr.shape[0] != size + 1:
        raise ValueError(f"{name} must have {size + 1} elements for {size} {axis}, but it has {indptr.shape[0]}")
    if (start := _item(indptr, 0)) != 0:
        raise ValueError(f"{name} must start at 0, but {name}[0] is {start}")
    if (i := backend(indptr.device).first_fall(indptr)) >= 0:
        before, after = _item(indptr, i), _item(indptr, i + 1)
        raise ValueError(f"{name} must never fall, but {name}[{i}] is {before} and {name}[{i + 1}] is {after}")
    if (end := _item(indptr, size)) != nnz:
        raise ValueError(f"{name} ends at {end}, but {indices_name} has {nnz} entries")


def _check_range(indices: Dense, name: str, size: int, axis: str) -> None:
    if (i := backend(indices.device).first_outside(indices, size)) >= 0:
        value = _item(indices, i)
        if value < 0:
            raise ValueError(f"{name}[{i}] is {value}, but an index cannot be negative")
        hint = ". Are the indices 1-based?" if value == size else ""
        raise ValueError(f"{name}[{i}] is {value}, but the matrix has {size} {axis}{hint}")
