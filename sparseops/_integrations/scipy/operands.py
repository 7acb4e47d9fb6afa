"""What every test of SciPy's table asks about a matrix: whether we would read it just as SciPy does."""

from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from sparseops._adapters.scipy import convertible
from sparseops._backends.cpu.pattern import first_decrease, first_outside
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import INT32, INT64, DType
from sparseops._integrations.decision import settings
from sparseops._integrations.reasons import too_small
from sparseops._sparse.matrix import as_matrix

_FORMATS = ("csr", "csc", "coo", "dia", "bsr")
# SciPy's own classes of those formats.
CLASSES = frozenset(getattr(sparse, f"{format}_{kind}") for format in _FORMATS for kind in ("array", "matrix"))
_BASES = {(kind((1, 1)).format, issubclass(kind, sparse.spmatrix)): kind for kind in CLASSES}
# The arrays that SciPy treats as plain ones. joblib hands each large array to its workers as a memmap.
PLAIN_ARRAYS = (np.ndarray, np.memmap)
# Words in the names of the methods and properties that SciPy's products and conversions go through.
_STEPS = ("mul", "transpose", "asformat", "tocs", "tocoo", "_container", "shape", "dtype", "nnz", "indices", "dupli")
# Our kernels have no narrow integers, and converting there and back costs more than they gain.
_RESULT_DTYPES = tuple(map(np.dtype, ("float32", "float64", "complex64", "complex128", "int64")))
MALFORMED = "the matrix's arrays do not fit its shape or each other; check_format() says how, and prune() may mend it"


@cache
def result_dtype(first: DType, second: DType) -> DType | str:
    """The dtype of a product, or the reason why we have no kernel for it."""
    if second.kind not in "biufc":
        return f"an operand has dtype {second.name}"
    promoted = np.promote_types(first, second)
    reason = f"the result's dtype is {promoted}; we take float32, float64, int64 and complex"
    return next((dtype for dtype in _RESULT_DTYPES if dtype == promoted), reason)


def check_matrix(a: Any) -> str | None:
    """A reason to leave any call on a sparse matrix, or None. Its indices are checked later, as they are read."""
    if a.format not in _FORMATS:
        return f"the format is {a.format.upper()}; convert it once with tocsr()"
    if type(a) not in CLASSES and (step := _overridden_step(a)):
        return f"the subclass {type(a).__name__} overrides {step}"
    if len(a.shape) != 2:
        return f"the sparse array is {len(a.shape)}-D"
    if type(a.data) not in PLAIN_ARRAYS:
        return f"the matrix's data is a {type(a.data).__name__}, not a plain NumPy array"
    if not _is_storable(a.data.dtype):
        return f"SciPy does not support values of dtype {a.data.dtype}"
    return None if _is_well_formed(a) else MALFORMED


def check_pair_size(a: Any, b: Any) -> str | None:
    """A reason to leave a product of two sparse matrices that is small or empty, or None."""
    is_small = a.data.size * b.data.size < settings.threshold * a.shape[1] or 0 in (*a.shape, *b.shape)
    return too_small(settings.threshold or 1, "multiplications") if is_small else None


def _overridden_step(a: Any) -> str | None:
    """The name of a method or property, if any, that a subclass overrides and SciPy's products go through."""
    base = _BASES[a.format, isinstance(a, sparse.spmatrix)]
    own = (name for kind in type(a).__mro__ if kind not in base.__mro__ for name in vars(kind))
    return next((name for name in own if hasattr(base, name) and any(word in name for word in _STEPS)), None)


def _is_storable(dtype: DType) -> bool:
    """Whether SciPy supports a dtype in a matrix. A caller can assign `data` of any."""
    return dtype.kind in "biufc" and dtype.isnative and dtype.char != "e"


def _is_well_formed(a: Any) -> bool:
    """Whether a matrix's arrays fit its shape exactly. SciPy's kernels also accept room after the last entry."""
    data, (rows, columns) = a.data, a.shape
    if a.format == "dia":
        return data.ndim == 2 and _is_index_array(a.offsets, len(data))
    if a.format == "coo":
        return data.ndim == 1 and _is_index_array(a.coords[0], data.size) and _is_index_array(a.coords[1], data.size)
    if a.format == "bsr":
        if data.ndim != 3 or 0 in data.shape[1:] or rows % data.shape[1] or columns % data.shape[2]:
            return False
        rows //= data.shape[1]
    elif data.ndim != 1:
        return False
    indptr = a.indptr
    return (
        _is_index_array(indptr, 1 + (columns if a.format == "csc" else rows))
        and _is_index_array(a.indices, len(data))
        and indptr.item(0) == 0
        and indptr.item(-1) == len(data)
    )


def _is_index_array(array: Any, size: int) -> bool:
    return type(array) in PLAIN_ARRAYS and array.shape == (size,) and array.dtype in (INT32, INT64)


def require_indices(a: Any, name: str) -> None:
    """Raise the ValueError that names an index out of range, if a matrix that `check_matrix` passed has one."""
    if a.format == "dia":
        return
    if a.format == "coo":
        is_valid = all(first_outside(readable(ids), size) < 0 for ids, size in zip(a.coords, a.shape, strict=True))
    else:
        size = a.shape[a.format != "csc"] // (a.data.shape[2] if a.format == "bsr" else 1)
        is_valid = first_decrease(readable(a.indptr)) < 0 and first_outside(readable(a.indices), size) < 0
    if not is_valid:
        as_matrix(convertible(a, name), name)


def readable(array: HostArray) -> HostArray:
    """The array, or a copy if it is not contiguous and aligned as our kernels need."""
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()
