"""SciPy's selection of rows or columns by an array of indices or a mask, on every core.

As in `conversions`, we replace the compiled loops, and "rows" are the columns of a CSC matrix.
"""

from typing import Any

from sparseops._backends.cpu import pattern
from sparseops._core.arrays import HostArray
from sparseops._integrations.decision import settings
from sparseops._integrations.scipy.loops import MOVED, check_arrays, check_size, checked_indptr, raise_outside
from sparseops._integrations.scipy.operands import MALFORMED, readable

# The fewest entries that are copied or scanned in a call that is taken, as a multiple of the threshold.
_COPYING = 10
# SciPy's loop over the entries waits for mispredicted branches only while it keeps a share of them in this range.
_LEAST_KEPT, _MOST_KEPT = 0.1, 0.9


def check_rows(count: int, rows: Any, indptr: Any, indices: Any, data: Any, *results: Any) -> str | None:
    """A reason to leave the copying of `count` rows into new indices and data, or None."""
    return (
        check_size(results[1], _COPYING)
        or check_arrays((rows, indptr, indices, results[0]), (data, results[1]), results, MOVED)
        or (None if count == rows.size and indptr.size and results[0].size == results[1].size else MALFORMED)
        or _check_density(results[1].size, count)
    )


def take_rows(count: int, rows: Any, indptr: Any, indices: Any, data: Any, *results: Any) -> None:
    """Fill new indices and data with those of the rows, one after another."""
    if not pattern.select(False, *map(readable, (rows, indptr, indices, data)), *results):
        checked_indptr(indptr, indices, data)
        raise_outside(readable(rows), "rows", indptr.size - 1)


def check_columns(places: Any, ends: Any, nnz: int, indices: Any, data: Any, *results: Any) -> str | None:
    """A reason to leave the copying of chosen columns' entries into new indices and data, or None."""
    return (
        check_size(indices, _COPYING)
        or check_arrays((places, ends, indices, results[0]), (data, results[1]), results, MOVED)
        or (None if nnz == indices.size == data.size and results[0].size == results[1].size else MALFORMED)
        or _check_density(nnz, ends.size)
        or _check_kept(results[0].size / nnz)
        or _check_ends(readable(ends), places.size)
    )


def take_columns(places: Any, ends: Any, nnz: int, indices: Any, data: Any, *results: Any) -> None:
    """Copy each entry to its column's new places, ``places[ends[column - 1]:ends[column]]``."""
    if not pattern.select(True, *map(readable, (places, ends, indices, data)), *results):
        raise_outside(readable(indices), "indices", ends.size)


def _check_density(entries: int, lines: int) -> str | None:
    return "as fast in SciPy: more rows or columns than entries" if settings.threshold and entries < lines else None


def _check_kept(share: float) -> str | None:
    is_slow = settings.threshold and not _LEAST_KEPT <= share <= _MOST_KEPT
    return "as fast in SciPy: very few of the entries are selected, or nearly all" if is_slow else None


def _check_ends(ends: HostArray, count: int) -> str | None:
    is_valid = ends.size and ends[0] >= 0 and ends[-1] == count and pattern.first_decrease(ends) < 0
    return None if is_valid else MALFORMED
