"""The checks that the replacements of SciPy's compiled loops share."""

from typing import Any, NoReturn

import numpy as np

from sparseops._backends.cpu import pattern
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import INT32, INT64
from sparseops._integrations.decision import settings
from sparseops._integrations.reasons import too_small
from sparseops._integrations.scipy.operands import MALFORMED, readable

# NumPy's characters for the dtypes that our kernels can move, and for those that they can add.
MOVED = "?bBhHiIlLqQfdgFD"
SUMMED = MOVED.replace("g", "")
_NOT_IN_PLACE = "an array is read-only, or is not contiguous"


def check_size(entries: Any, multiple: int) -> str | None:
    """A reason to leave an array with fewer entries than that multiple of the threshold, or None."""
    least = multiple * settings.threshold or 1
    return too_small(least, "entries") if getattr(entries, "size", least) < least else None


def check_arrays(
    indices: tuple[Any, ...], values: tuple[Any, ...], written: tuple[Any, ...], dtypes: str
) -> str | None:
    """A reason to leave arrays that SciPy's loops would first convert, or copy in order to write them; or None."""
    for array in indices + values:
        if not isinstance(array, np.ndarray) or array.ndim != 1:
            return MALFORMED
    for array in indices:
        if array.dtype != indices[0].dtype or array.dtype not in (INT32, INT64):
            return "the index arrays are not all int32 or all int64"
    for array in values:
        if array.dtype.char not in dtypes or not array.dtype.isnative or array.dtype != values[-1].dtype:
            return f"the values have dtype {array.dtype}"
    for array in written:
        if not array.flags.carray:
            return _NOT_IN_PLACE
    return None


def require_ends(indptr: HostArray, *entries: HostArray) -> None:
    """Raise unless an indptr begins at 0 and ends within the arrays of entries."""
    start, end, nnz = indptr.item(0), indptr.item(-1), min(array.size for array in entries)
    if start or not 0 <= end <= nnz:
        raise ValueError(f"indptr must run from 0 to at most the {nnz} entries, but it runs from {start} to {end}")


def checked_indptr(indptr: HostArray, *entries: HostArray) -> HostArray:
    """An indptr that kernels can read and trust. It raises if that falls, or points outside the entries."""
    require_ends(indptr, *entries)
    indptr = readable(indptr)
    if (i := pattern.first_decrease(indptr)) >= 0:
        raise ValueError(f"indptr must never fall, but indptr[{i}] is {indptr[i]} and the next is {indptr[i + 1]}")
    return indptr


def raise_outside(indices: HostArray, name: str, size: int) -> NoReturn:
    """Raise the error that names the first index outside [0, size)."""
    i = pattern.first_outside(indices, size)
    raise ValueError(f"{name}[{i}] is {indices[i]}, but that axis of the matrix has length {size}")
