"""Products of SciPy's matrices on our kernels, by SciPy's rules.

Each function returns None for a product that we cannot give just as SciPy would, and so leaves all errors to SciPy.
Nothing is kept between calls: proving that a matrix is unchanged takes as long as multiplying it by a vector.
"""

from functools import cache
from typing import Any

import numpy as np

from sparseops._api.products import matmul
from sparseops._backends.cpu import fast
from sparseops._backends.cpu.spgemm_plans import multiply_nonzeros
from sparseops._backends.layout import contiguous
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import DType
from sparseops._sparse.matrix import as_matrix
from sparseops._sparse.operand import sparse_operand

# Our kernels have no narrow integers, and converting there and back costs more than they gain.
_RESULT_DTYPES = tuple(map(np.dtype, ("float32", "float64", "complex64", "complex128", "int64")))
# SciPy accepts some malformed matrices, and may need less memory.
_REFUSALS = (MemoryError, TypeError, ValueError)


def product(a: Any, other: Any, reflected: bool) -> Any:
    """a @ other, for a NumPy array or another of SciPy's matrices; or if `reflected`, an array's other @ a."""
    if type(other) is np.ndarray:
        return _dense_product(a, other.T if reflected else other, reflected)
    return _sparse_product(a, other)


def _is_storable(dtype: DType) -> bool:
    """Whether SciPy supports it in a matrix. A caller can assign `data` of any dtype."""
    return dtype.kind in "biufc" and dtype.isnative and dtype != np.float16


@cache
def _result_dtype(first: DType, second: DType) -> DType | None:
    if _is_storable(first) and second.kind in "biufc":
        promoted = np.promote_types(first, second)
        return next((dtype for dtype in _RESULT_DTYPES if dtype == promoted), None)
    return None


def _dense_product(a: Any, x: HostArray, reflected: bool) -> HostArray | None:
    """a @ x, or if `reflected` the transpose of a.T @ x."""
    shape, dtype = a.shape[::-1] if reflected else a.shape, _result_dtype(a.data.dtype, x.dtype)
    # With one row, some of SciPy's classes give a scalar.
    if dtype is None or len(shape) != 2 or shape[0] < 2 or x.ndim > 2 or x.shape[:1] != shape[1:] or not x.size:
        return None
    # Some versions skip a COO matrix's stored zeros here, which then make no NaN of an infinity.
    if a.format == "coo" and x.ndim == 2 and not a.data.all():
        return None
    result = np.empty((*x.shape[1:], shape[0]), dtype, "F") if reflected else np.empty((shape[0], *x.shape[1:]), dtype)
    out = result.T if reflected else result
    if x.shape[1:] == (1,):  # As a LinearOperator passes its vectors.
        x, out = x[:, 0], out[:, 0]
    try:
        if not _multiply_directly(a, shape, reflected, x, out):
            matmul(a.T if reflected else a, x, out=out)
    except _REFUSALS:
        return None
    return result


def _multiply_directly(a: Any, shape: tuple[int, int], reflected: bool, x: HostArray, out: HostArray) -> bool:
    """Try the fast path, which checks the indices within the product."""
    if a.format == "coo":
        (minor, major), axis = a.coords[::-1] if reflected else a.coords, None
    else:
        major, minor, axis = a.indptr, a.indices, int((a.format == "csc") != reflected)
    if x.ndim == 2 and minor.itemsize == 8:  # It would decline, and the conversions would be wasted.
        return False
    dense: Any = contiguous(x, out.dtype)
    return fast.unchecked_matmul(major, minor, np.asarray(a.data, out.dtype), shape, axis, dense, out) is not None


def _sparse_product(a: Any, b: Any) -> Any:
    dtype = _result_dtype(a.data.dtype, b.data.dtype)
    if dtype is None or a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0] or not _is_storable(b.data.dtype):
        return None
    # As in SciPy, a COO matrix's duplicates are summed first, in its own dtype.
    a = a.tocsr() if a.format == "coo" else a
    b = type(a)(b) if b.format == "coo" else b
    try:
        left, right = _operand(a), _operand(b)
        indptr, indices, values = multiply_nonzeros(*((left, right) if a.format == "csr" else (right.T, left.T)), dtype)
    except _REFUSALS:
        return None
    if not values.size:  # The dtype of its indices then depends on the version.
        return None
    index_dtype = np.result_type(indices, a.indices, b.indices)
    arrays = values, indices.astype(index_dtype, copy=False), indptr.astype(index_dtype, copy=False)
    return type(a)(arrays, shape=(a.shape[0], b.shape[1]))


def _operand(a: Any) -> Any:
    matrix = as_matrix(a, "a")
    return sparse_operand(matrix._pattern.resolve(), matrix._operand())
