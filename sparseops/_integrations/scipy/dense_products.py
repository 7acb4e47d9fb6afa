"""Products of SciPy's matrices with NumPy arrays."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from sparseops._api.products import matmul
from sparseops._backends.cpu.pattern import copy_in_range
from sparseops._backends.cpu.unprepared import matmul_unprepared
from sparseops._backends.layout import contiguous
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import INT32, INT64, DType
from sparseops._integrations.decision import UNLISTED, settings
from sparseops._integrations.reasons import too_small
from sparseops._integrations.scipy import speed
from sparseops._integrations.scipy.operands import PLAIN_ARRAYS, check_matrix, result_dtype

_DENSE_CLASSES = (*PLAIN_ARRAYS, np.matrix)
_contiguous = cast(Callable[[HostArray, DType], HostArray], contiguous)


def check(a: Any, x: Any, reflected: bool) -> str | None:
    """A reason to leave a @ x, or if `reflected` x @ a; or None."""
    if type(x) not in _DENSE_CLASSES or not x.ndim:
        is_scalar = np.isscalar(x) or type(x) in PLAIN_ARRAYS
        return UNLISTED if is_scalar else f"an operand is a {type(x).__name__}, not a plain NumPy array"
    if reason := check_matrix(a):
        return reason
    rows, summed = a.shape[::-1] if reflected else a.shape
    if x.ndim > 2 or x.shape[-1 if reflected else 0] != summed:
        return "the dense operand is not a vector or matrix of the matching size"
    if a.data.size * x.size < settings.threshold * summed or not x.size:
        return too_small(settings.threshold or 1, "multiplications")
    if isinstance(dtype := result_dtype(a.data.dtype, x.dtype), str):
        return dtype
    if rows < 2:  # Some of SciPy's classes then give a scalar.
        return "the result has one row"
    if settings.threshold and (reason := speed.check_dense(a, x, reflected)):
        return reason
    # Some versions of SciPy skip a COO matrix's stored zeros, and then 0 times infinity gives no NaN.
    if a.format == "coo" and x.size > summed and not a.data.all():
        return "a COO matrix has stored zeros; eliminate_zeros() drops them"
    # We skip the zeros of diagonals, and most versions do not.
    if a.format == "dia" and not np.isfinite(x).all():
        return "a DIA matrix meets an infinity or NaN"
    return None


def multiply(a: Any, x: HostArray, reflected: bool) -> HostArray:
    """a @ x, or if `reflected` x @ a."""
    result = _multiply(a, np.asarray(x).T if reflected else np.asarray(x), reflected)
    return a._ascontainer(result) if type(x) is np.matrix else result


def _multiply(a: Any, x: HostArray, reflected: bool) -> HostArray:
    """a @ x, or if `reflected` the transpose of a.T @ x."""
    shape, dtype = a.shape[::-1] if reflected else a.shape, np.dtype(result_dtype(a.data.dtype, x.dtype))
    result = np.empty((*x.shape[1:], shape[0]), dtype, "F") if reflected else np.empty((shape[0], *x.shape[1:]), dtype)
    out = result.T if reflected else result
    if dtype.kind == "c" and _splits_complex(a.data, x):
        x, out = (each.reshape(len(each), -1).view(out.real.dtype) for each in (_contiguous(x, dtype), out))
    elif x.shape[1:] == (1,):  # As a LinearOperator passes its vectors.
        x, out = x[:, 0], out[:, 0]
    if not _multiply_directly(a, shape, reflected, x, out):
        x = x.astype(out.dtype, copy=False)  # By our own rules, int64 with uint64 would not give float64.
        matmul(*((x.T, a) if reflected else (a, x)), out=out.T if reflected else out)
    return result


def _splits_complex(values: HostArray, x: HostArray) -> bool:
    """Whether to multiply real `values` by the two parts of a complex `x` as columns, and not convert them.

    `x` must be finite, since in SciPy's complex product an infinity or NaN spreads from one part to the other.
    """
    return values.dtype.kind != "c" and values.ndim == 1 and values.size >= 2 * x.size and bool(np.isfinite(x).all())


def _multiply_directly(a: Any, shape: tuple[int, int], reflected: bool, x: HostArray, out: HostArray) -> bool:
    """Try the fast path, which checks the indices within the product. False if that declines or meets a bad one."""
    if a.format == "coo":
        (minor, major), axis = a.coords[::-1] if reflected else a.coords, None
    elif a.format in ("csr", "csc"):
        major, minor, axis = a.indptr, a.indices, int((a.format == "csc") != reflected)
    else:
        return False
    if minor.itemsize == 8 and speed.repays_narrowing(out) and max(minor.size, *shape) < 2**31:
        # The kernel checks the copies, which only need to be equal to the originals.
        narrow: list[Any] = [copy_in_range(each, 2**31 - 1, INT32) for each in (major, minor)]
        major, minor = (major, minor) if any(each is None for each in narrow) else narrow
    widens = x.ndim == 1 and out.dtype == INT64  # That kernel reads integers of any width.
    values = _contiguous(a.data, a.data.dtype if widens else out.dtype)
    return matmul_unprepared(major, minor, values, shape, axis, _contiguous(x, out.dtype), out) is not None
