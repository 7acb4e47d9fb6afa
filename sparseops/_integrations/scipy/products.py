"""Products of SciPy's matrices on our kernels, by SciPy's rules.

A test leaves every product that we cannot give just as SciPy would, and so leaves all errors to SciPy, apart from an
index out of range. Nothing is kept between calls: proving that a matrix is unchanged takes as long as multiplying it.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.sparse import issparse

from sparseops._api.products import matmul
from sparseops._backends.cpu.spgemm_plans import multiply_nonzeros
from sparseops._backends.cpu.unprepared import matmul_unprepared
from sparseops._backends.layout import contiguous
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import DType
from sparseops._integrations.decision import UNLISTED, settings
from sparseops._integrations.scipy import speed
from sparseops._integrations.scipy.operands import CLASSES, check_matrix, too_small
from sparseops._sparse.matrix import as_matrix
from sparseops._sparse.operand import sparse_operand

# Our kernels have no narrow integers, and converting there and back costs more than they gain.
_RESULT_DTYPES = tuple(map(np.dtype, ("float32", "float64", "complex64", "complex128", "int64")))
_UNIT = "multiplications"


def check_product(a: Any, other: Any) -> str | None:
    """A reason to leave a @ other, or None."""
    if type(other) is ndarray and type(a) in CLASSES and a.data.size * other.size < settings.threshold * a.shape[-1]:
        return too_small(settings.threshold, _UNIT)  # Small products pay for every step, so this one comes first.
    return _check_sparse(a, other) if issparse(other) else _check_dense(a, other, False)


def check_reflected(a: Any, other: Any) -> str | None:
    """A reason to leave other @ a, or None."""
    return "the right operand is of a subclass" if issparse(other) else _check_dense(a, other, True)


def product(a: Any, other: Any) -> Any:
    """a @ other, for a NumPy array or another of SciPy's matrices."""
    if not isinstance(other, ndarray):
        return _sparse_product(a, other)
    return _like_scipy(a, other, _dense_product(a, np.asarray(other), False))


def reflected(a: Any, other: HostArray) -> Any:
    """other @ a, for a NumPy array."""
    return _like_scipy(a, other, _dense_product(a, np.asarray(other).T, True))


def _like_scipy(a: Any, other: HostArray, result: HostArray) -> HostArray:
    return result if type(other) is ndarray else a._ascontainer(result)


@cache
def _result_dtype(first: DType, second: DType) -> DType | str:
    """The dtype of a product, or the reason why we have no kernel for it."""
    if second.kind not in "biufc":
        return f"an operand has dtype {second.name}"
    promoted = np.promote_types(first, second)
    reason = f"the result's dtype is {promoted}; we take float32, float64, int64 and complex"
    return next((dtype for dtype in _RESULT_DTYPES if dtype == promoted), reason)


def _check_dense(a: Any, x: Any, reflected: bool) -> str | None:
    if type(x) not in (ndarray, np.matrix) or not x.ndim:
        is_scalar = np.isscalar(x) or type(x) is ndarray
        return UNLISTED if is_scalar else f"an operand is a {type(x).__name__}, not a NumPy array"
    if reason := check_matrix(a):
        return reason
    rows, summed = a.shape[::-1] if reflected else a.shape
    if x.ndim > 2 or x.shape[-1 if reflected else 0] != summed:
        return "the dense operand is not a vector or matrix of the matching size"
    if a.data.size * x.size < settings.threshold * summed or not x.size:
        return too_small(settings.threshold or 1, _UNIT)
    if isinstance(dtype := _result_dtype(a.data.dtype, x.dtype), str):
        return dtype
    if rows < 2:  # Some of SciPy's classes then give a scalar.
        return "the result has one row"
    if settings.threshold and (reason := speed.check_dense(a, x, reflected)):
        return reason
    # Some versions skip these zeros, which then make no NaN of an infinity.
    if a.format == "coo" and x.size > summed and not a.data.all():
        return "a COO matrix has stored zeros; eliminate_zeros() drops them"
    return None


def _dense_product(a: Any, x: HostArray, reflected: bool) -> HostArray:
    """a @ x, or if `reflected` the transpose of a.T @ x."""
    shape, dtype = a.shape[::-1] if reflected else a.shape, _result_dtype(a.data.dtype, x.dtype)
    result = np.empty((*x.shape[1:], shape[0]), dtype, "F") if reflected else np.empty((shape[0], *x.shape[1:]), dtype)
    out = result.T if reflected else result
    if x.shape[1:] == (1,):  # As a LinearOperator passes its vectors.
        x, out = x[:, 0], out[:, 0]
    x = x.astype(dtype, copy=False)  # By our own rules, int64 with uint64 would not give float64.
    if not _multiply_directly(a, shape, reflected, x, out):
        matmul(*((x.T, a) if reflected else (a, x)), out=out.T if reflected else out)
    return result


def _multiply_directly(a: Any, shape: tuple[int, int], reflected: bool, x: HostArray, out: HostArray) -> bool:
    """Try the fast path, which checks the indices within the product. The general path names a bad one."""
    if a.format == "coo":
        (minor, major), axis = a.coords[::-1] if reflected else a.coords, None
    elif a.format in ("csr", "csc"):
        major, minor, axis = a.indptr, a.indices, int((a.format == "csc") != reflected)
    else:
        return False
    if x.ndim == 2 and minor.itemsize == 8:  # It would decline, and the conversions would be wasted.
        return False
    dense: Any = contiguous(x, out.dtype)
    return matmul_unprepared(major, minor, np.asarray(a.data, out.dtype), shape, axis, dense, out) is not None


def _check_sparse(a: Any, b: Any) -> str | None:
    if reason := check_matrix(a) or check_matrix(b):
        return reason
    if a.shape[1] != b.shape[0]:
        return "the shapes do not match"
    if a.data.size * b.data.size < settings.threshold * a.shape[1] or 0 in (*a.shape, *b.shape):
        return too_small(settings.threshold or 1, _UNIT)
    if a.format == "bsr" or a.format == b.format == "dia":
        return f"the result's format is {a.format.upper()}; we give CSR and CSC"
    if isinstance(dtype := _result_dtype(a.data.dtype, b.data.dtype), str):
        return dtype
    return speed.check_sparse(a, b) if settings.threshold else None


def _sparse_product(a: Any, b: Any) -> Any:
    # As in SciPy, a COO matrix's duplicates are summed first, in its own dtype.
    a = a if a.format in ("csr", "csc") else a.tocsr()
    if b.format != a.format:
        as_matrix(b, "right operand")  # SciPy's conversion would follow a bad index.
    b = type(a)(b)
    left, right, dtype = _operand(a, "left operand"), _operand(b, "right operand"), np.result_type(a.dtype, b.dtype)
    indptr, indices, values = multiply_nonzeros(*((left, right) if a.format == "csr" else (right.T, left.T)), dtype)
    if not values.size:  # The dtype of its indices then depends on SciPy's version.
        return a._matmul_sparse(b)
    index_dtype = np.result_type(indices, a.indices, a.indptr, b.indices, b.indptr)
    arrays = values, indices.astype(index_dtype, copy=False), indptr.astype(index_dtype, copy=False)
    return type(a)(arrays, shape=(a.shape[0], b.shape[1]))


def _operand(a: Any, name: str) -> Any:
    matrix = as_matrix(a, name)
    return sparse_operand(matrix._pattern.resolve(), matrix._operand())
