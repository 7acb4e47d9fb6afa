"""SciPy's conversions among CSR, CSC and COO, its sorting and its summing of duplicates, on every core.

We replace the compiled loops that SciPy's methods and constructors call, which fill arrays that SciPy has allocated.
So classes, dtypes, flags and copies are SciPy's own doing, in every version and subclass. Each test and replacement has
the arguments of its loop. As there, "rows" are the columns of a CSC matrix.
"""

from typing import Any

import numpy as np

from sparseops._backends.cpu import pattern
from sparseops._core.arrays import HostArray
from sparseops._integrations.decision import UNLISTED, settings
from sparseops._integrations.scipy.loops import (
    MOVED,
    SUMMED,
    check_arrays,
    check_size,
    checked_indptr,
    raise_outside,
    require_ends,
)
from sparseops._integrations.scipy.operands import MALFORMED, check_matrix, readable

# The fewest entries with which each kind of pass is taken, as multiples of the threshold. The lighter the pass, the
# more entries it takes to repay moving them between the cores' caches.
_SORTING, _MOVING, _SCANNING, _INTERLEAVING = 1, 5, 10, 15
# Threads interleave their writes in the cache lines of result rows that are shorter than this.
_SHORT_ROW = 32
# With more rows than this for each entry, passing over the rows takes most of the time, and SciPy is as fast.
_ROWS_PER_ENTRY = 4
_MOSTLY_EMPTY = "as fast in SciPy: far more rows than entries"
# The same for int64 indices, whose kernels have narrow vectors: in regrouping, and in a conversion to COO.
_WIDE_ROWS_PER_ENTRY, _EXPANDED_WIDE_ROWS_PER_ENTRY = 2, 0.5
# Regrouping this few rows merges them, and all threads would write to the same cache lines.
_FEW_ROWS = 32


def check_transpose(rows: int, columns: int, indptr: Any, indices: Any, data: Any, *results: Any) -> str | None:
    """A reason to leave a conversion between CSR and CSC, or None."""
    return (
        _check_regrouping(data, rows, columns)
        or check_arrays((indptr, indices, *results[:2]), (data, results[2]), results, MOVED)
        or _check_indptr(rows, indptr)
        or _check_results(columns, indptr.item(-1), *results)
        or _check_wide_rows(max(rows, columns), _WIDE_ROWS_PER_ENTRY, indices)
    )


def transpose(rows: int, columns: int, indptr: Any, indices: Any, data: Any, *results: Any) -> None:
    """Fill the indptr, indices and data of the other compressed format."""
    indptr = checked_indptr(indptr, indices, data)
    indices, data = readable(indices[: indptr[-1]]), readable(data)
    if not pattern.group_into(indices, indptr, True, data, *results):
        raise_outside(indices, "indices", columns)


def check_transpose_csc(columns: int, rows: int, *arrays: Any) -> str | None:
    """`check_transpose` for the loop that older versions of SciPy have for CSC, which takes the sizes reversed."""
    return check_transpose(rows, columns, *arrays)


def transpose_csc(columns: int, rows: int, *arrays: Any) -> None:
    """`transpose`, with the sizes in the order of `check_transpose_csc`."""
    transpose(rows, columns, *arrays)


def check_compress(rows: int, columns: int, nnz: int, row: Any, column: Any, data: Any, *results: Any) -> str | None:
    """A reason to leave a conversion from COO, or None."""
    return (
        _check_regrouping(data, columns, rows)
        or check_arrays((row, column, *results[:2]), (data, results[2]), results, MOVED)
        or (None if nnz == row.size == column.size == data.size else MALFORMED)
        or _check_results(rows, nnz, *results)
        or _check_wide_rows(rows, _WIDE_ROWS_PER_ENTRY, row)
    )


def compress(rows: int, columns: int, nnz: int, row: Any, column: Any, data: Any, *results: Any) -> None:
    """Fill an indptr, indices and data with the entries of a COO matrix, duplicates and all."""
    row, column = readable(row), readable(column)
    if pattern.first_outside(column, columns) >= 0:
        raise_outside(column, "coordinates", columns)
    if not pattern.group_into(row, column, False, readable(data), *results):
        raise_outside(row, "coordinates", rows)


def check_expand(rows: int, indptr: Any, ids: Any) -> str | None:
    """A reason to leave a conversion to COO, or None."""
    return (
        check_size(ids, _SCANNING)
        or check_arrays((indptr, ids), (), (ids,), MOVED)
        or _check_indptr(rows, indptr)
        or _check_wide_rows(rows, _EXPANDED_WIDE_ROWS_PER_ENTRY, ids)
    )


def expand(rows: int, indptr: Any, ids: Any) -> None:
    """Fill `ids` with each entry's row."""
    pattern.expand(checked_indptr(indptr, ids), ids)


def check_order(rows: int, indptr: Any, indices: Any) -> str | None:
    """The test of the scans for `has_sorted_indices` and `has_canonical_format`. The report omits those left."""
    reason = (
        check_size(indices, _SCANNING) or check_arrays((indptr, indices), (), (), MOVED) or _check_indptr(rows, indptr)
    )
    return reason and UNLISTED


def is_sorted(rows: int, indptr: Any, indices: Any, strictly: bool = False) -> bool:
    """Whether each row's indices are sorted, and if `strictly` also distinct."""
    require_ends(indptr, indices)
    return pattern.rows_rise(readable(indptr), readable(indices), strictly)


def is_canonical(rows: int, indptr: Any, indices: Any) -> bool:
    """Whether each row's indices are sorted and distinct."""
    return is_sorted(rows, indptr, indices, strictly=True)


def check_sort(rows: int, indptr: Any, indices: Any, data: Any) -> str | None:
    """A reason to leave the sorting of a CSR or CSC matrix, or None."""
    return (
        check_size(data, _SORTING)
        or check_arrays((indptr, indices), (data,), (indices, data), MOVED)
        or _check_indptr(rows, indptr)
    )


def sort(rows: int, indptr: Any, indices: Any, data: Any) -> None:
    """Sort each row in place. Duplicates keep their order."""
    pattern.sort_rows(checked_indptr(indptr, indices, data), indices, data)


def check_sum(rows: int, columns: int, indptr: Any, indices: Any, data: Any) -> str | None:
    """A reason to leave the summing of a CSR or CSC matrix's duplicates, or None."""
    return (
        check_size(data, _SCANNING)
        or check_arrays((indptr, indices), (data,), (indptr, indices, data), SUMMED)
        or _check_indptr(rows, indptr)
        or (_MOSTLY_EMPTY if settings.threshold and rows > _ROWS_PER_ENTRY * data.size else None)
    )


def sum_duplicates(rows: int, columns: int, indptr: Any, indices: Any, data: Any) -> None:
    """Add up each run of equal indices in a row, in place."""
    pattern.sum_duplicates(checked_indptr(indptr, indices, data), indices, data)


def check_coo_sum(a: Any) -> str | None:
    """A reason to leave a COO matrix's `sum_duplicates`, or None. SciPy has no loop for it, so we take the method."""
    if a.has_canonical_format:
        return UNLISTED
    if reason := check_size(a.data, _SORTING) or check_matrix(a) or check_arrays(a.coords, (a.data,), (), SUMMED):
        return reason
    most_rows = max(_ROWS_PER_ENTRY * a.data.size, 0 if settings.threshold else 1 << 16)
    if a.shape[0] > most_rows:  # Also at a threshold of 0: the indptr of a huge shape would not fit in memory.
        return _MOSTLY_EMPTY
    fits = max(a.data.size, a.shape[0]) <= np.iinfo(a.coords[0].dtype).max
    return None if fits else "there are more entries than int32 indices can count"


def coo_sum_duplicates(a: Any) -> None:
    """Give a COO matrix new arrays that are sorted by row and column, and free of duplicates."""
    dtype, nnz = a.coords[0].dtype, a.data.size
    indptr, columns, data = np.empty(a.shape[0] + 1, dtype), np.empty(nnz, dtype), np.empty(nnz, a.data.dtype)
    compress(*a.shape, nnz, *a.coords, a.data, indptr, columns, data)
    pattern.sort_rows(indptr, columns, data)
    pattern.sum_duplicates(indptr, columns, data)
    rows = np.empty(indptr[-1], dtype)
    pattern.expand(indptr, rows)
    for array in (columns, data):
        array.resize(rows.size, refcheck=False)
    a.coords, a.data, a.has_canonical_format = (rows, columns), data, True


def _check_regrouping(data: Any, old_rows: int, new_rows: int) -> str | None:
    if reason := check_size(data, _MOVING):
        return reason
    if settings.threshold and old_rows <= _FEW_ROWS:
        return "as fast in SciPy: few rows or columns"
    return check_size(data, _INTERLEAVING) if getattr(data, "size", 0) < _SHORT_ROW * new_rows else None


def _check_wide_rows(rows: int, most_per_entry: float, indices: HostArray) -> str | None:
    is_slow = settings.threshold and indices.itemsize == 8 and rows > most_per_entry * indices.size
    return "as fast in SciPy: int64 indices and few entries for each row" if is_slow else None


def _check_indptr(rows: int, indptr: HostArray) -> str | None:
    """A reason to leave a malformed indptr, or None. One that points outside the entries is taken, and raises."""
    return None if indptr.size == rows + 1 > 0 and indptr.item(0) <= 0 else MALFORMED


def _check_results(rows: int, nnz: int, indptr: HostArray, indices: HostArray, data: HostArray) -> str | None:
    fit = indptr.size == rows + 1 > 0 and indices.size == data.size >= nnz
    return None if fit and (indptr.itemsize == 8 or max(rows, nnz) < 2**31) else MALFORMED
