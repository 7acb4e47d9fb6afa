"""Products of two of SciPy's matrices."""

from typing import Any

import numpy as np
from scipy import sparse

from sparseops._backends.cpu import memory
from sparseops._backends.cpu.spgemm_plans import multiply_nonzeros
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import INT32, DType
from sparseops._integrations.decision import settings
from sparseops._integrations.scipy import speed
from sparseops._integrations.scipy.operands import CLASSES, check_matrix, check_pair_size, require_indices, result_dtype
from sparseops._sparse.matrix import as_matrix
from sparseops._sparse.operand import Operand, sparse_operand


def check(a: Any, b: Any) -> str | None:
    """A reason to leave a @ b, or None."""
    if reason := check_matrix(a) or check_matrix(b):
        return reason
    if a.shape[1] != b.shape[0]:
        return "the shapes do not match"
    if reason := check_pair_size(a, b):
        return reason
    if a.format == "bsr" or a.format == b.format == "dia":
        return f"the result's format is {a.format.upper()}; we give CSR and CSC"
    if isinstance(dtype := result_dtype(a.data.dtype, b.data.dtype), str):
        return dtype
    return speed.check_sparse(a, b) if settings.threshold else None


def multiply(a: Any, b: Any) -> Any:
    """a @ b, in the class of `a` if that is CSR or CSC."""
    # As in SciPy, a COO matrix's duplicates are summed first, in its own dtype.
    a = a if a.format in ("csr", "csc") else _converted(a, "csr", "left operand")
    if {a.format, b.format} == {"csr", "csc"} and type(a) in CLASSES and speed.regroups_left(a, b):
        # SciPy would convert b, and that narrows the indices of its matrix classes.
        index_dtypes = (INT32,) if sparse.isspmatrix(b) else (b.indptr.dtype, b.indices.dtype)
        result = _product(_converted(a, b.format, "left operand"), b, index_dtypes)
        result = result if result is None else result.asformat(a.format)
    else:
        b = type(a)(_converted(b, a.format, "right operand"))
        result = _product(a, b, (b.indptr.dtype, b.indices.dtype))
    # The dtype of an empty result's indices depends on SciPy's version.
    return a._matmul_sparse(b) if result is None else result


def _converted(a: Any, format: str, name: str) -> Any:
    if a.format != format:
        require_indices(a, name)  # SciPy's conversion would follow a bad one.
    return a.asformat(format)


def _product(a: Any, b: Any, index_dtypes: tuple[Any, ...]) -> Any:
    """a @ b for matrices of one format, or None if it is empty. Its indices are no narrower than `index_dtypes`."""
    left, right, dtype = _operand(a, "left operand"), _operand(b, "right operand"), np.result_type(a.dtype, b.dtype)
    pair: tuple[Any, Any] = (left, right) if a.format == "csr" else (right.T, left.T)
    indptr, indices, values = multiply_nonzeros(*pair, dtype)
    if not values.size:
        return None
    index_dtype = np.result_type(indices, a.indices, a.indptr, *index_dtypes)
    arrays = values, _widened(indices, index_dtype), _widened(indptr, index_dtype)
    return type(a)(arrays, shape=(a.shape[0], b.shape[1]))


def _widened(indices: HostArray, dtype: DType) -> HostArray:
    if indices.dtype == dtype:
        return indices
    memory.copy(indices, wide := np.empty(indices.shape, dtype))
    return wide


def _operand(a: Any, name: str) -> Operand:
    matrix = as_matrix(a, name)
    return sparse_operand(matrix._pattern.resolve(), matrix._operand())
