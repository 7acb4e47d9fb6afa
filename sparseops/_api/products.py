"""Products of a sparse matrix or a batch with dense arrays, and of two sparse matrices."""

from typing import Any, NoReturn, TypeAlias

import numpy as np

from sparseops._adapters.dense import library_of, shape_of
from sparseops._adapters.sparse import as_foreign
from sparseops._adapters.unknown import refuse_unknown_sparse
from sparseops._api.spgemm import Factors, sparse_product
from sparseops._backends.dispatch import HOST
from sparseops._core.arrays import ArrayLike, HostArray
from sparseops._core.dtypes import PYTHON_SCALARS
from sparseops._core.tracking import opaque
from sparseops._ops.batches import BATCH_ADDMM, BATCH_MASKED_MATMUL, BATCH_RADDMM
from sparseops._ops.call import call
from sparseops._ops.operation import Operation
from sparseops._ops.products import ADDMM, MASKED_MATMUL, MATMUL, MV, RADDMM, RMATMUL
from sparseops._sparse.array import MATRIX_CLASSES, SparseArray
from sparseops._sparse.batch import as_batch, as_batch_pattern, batch_on, is_batch, sparse_rank
from sparseops._sparse.matrix import SparseLike, as_kept_pattern, as_matrix, borrow, is_own_matrix, is_sparse
from sparseops._sparse.tied import Tied
from sparseops._sparse.values import Shared

__all__ = ["addmm", "masked_matmul", "matmul", "mv"]

Factor: TypeAlias = SparseLike | ArrayLike

# No tracker follows NumPy's arrays, so their calls go straight to the fast path, where one more frame is measurable.
_replay = HOST.fast_path.replay


def mv(x: SparseLike, vec: ArrayLike, *, out: ArrayLike | None = None) -> Any:
    """Multiply a sparse matrix by a vector.

    Parameters
    ----------
    x : sparse matrix, (m, n)
    vec : array, (n,)
    out : array, (m,), optional
        Receives the result. It must have the result's dtype, and may overlap `vec`.

    Returns
    -------
    array, (m,)
        Of the kind of `vec`. Two integer or bool operands give int64.

    Examples
    --------
    >>> a = so.CSR([0, 1, 3], [2, 0, 1], [5.0, 6.0, 7.0], shape=(2, 3))
    >>> so.mv(a, [1.0, 2.0, 3.0])
    array([15., 20.])
    """
    if type(vec) is np.ndarray:
        a: Any = x
        result = _replay(MV, (a._pattern,), (a._values, vec), (), out, None) if type(a) in MATRIX_CLASSES else None
        if result is not None or (vec.ndim == 1 and (result := _unprepared_product(a, vec, out)) is not None):
            return result
    return _product(MV, x, vec, out)


def matmul(x: Factor, y: Factor, *, out: ArrayLike | None = None) -> Any:
    """Multiply a sparse matrix by a dense array, a dense array by a sparse matrix, or two sparse matrices.

    Parameters
    ----------
    x, y : sparse matrices or arrays, at least one of them sparse
        An array is 1-D, 2-D or a stack of matrices, as in `numpy.matmul`. A `Batch` broadcasts against it likewise.
    out : array, optional
        Receives the result. It must have the result's shape and dtype, and may overlap an operand. It is dense
        even if both operands are sparse.

    Returns
    -------
    array or CSR matrix
        An array of the kind of the dense operand. Two sparse operands give a matrix with sorted rows: one of ours if
        either is, and otherwise of the library of `x`. Two integer or bool operands give int64.

    Examples
    --------
    >>> a = so.CSR([0, 1, 3], [2, 0, 1], [5.0, 6.0, 7.0], shape=(2, 3))
    >>> so.matmul(a, np.ones((3, 2)))
    array([[ 5.,  5.],
           [13., 13.]])
    >>> so.matmul([1.0, 2.0], a)
    array([12., 14.,  5.])
    >>> so.matmul(a, a.T)
    <CSR 2x2, 2 entries, float64, cpu>
    """
    if type(y) is np.ndarray:
        a: Any = x
        result = _replay(MATMUL, (a._pattern,), (a._values, y), (), out, None) if type(a) in MATRIX_CLASSES else None
        if result is not None or (result := _unprepared_product(a, y, out)) is not None:
            return result
    if type(x) is np.ndarray and (result := HOST.unprepared.rmatmul(x, y, out)) is not None:
        return result
    left, right = sparse_rank(x), sparse_rank(y)
    if left == 3 or right == 3:
        return _batch_product(x, y, None, 0, 1, out)
    if left:
        return sparse_product(x, y, out) if right else _product(MATMUL, x, y, out)
    if not right:
        _refuse_kinds("one of x and y must be sparse, but they are", x, y)
    return _product(RMATMUL, y, x, out)


def _product(operation: Operation, sparse: object, dense: object, out: object) -> Any:
    matrix = as_matrix(sparse, operation.patterns[0])
    return call(operation, (matrix._pattern,), (matrix._operand(), dense), (), out)


def _batch_product(x: object, y: object, input: object, beta: complex, alpha: complex, out: object) -> Any:
    operation, sparse, dense = (BATCH_ADDMM, x, y) if is_batch(x) else (BATCH_RADDMM, y, x)
    if isinstance(dense, SparseArray) or is_sparse(dense):
        _refuse_kinds("a batch can be multiplied only with a dense array, but x and y are", x, y)
    batch = as_batch(sparse, operation.patterns[0])
    options = (batch._count, batch._shares_pattern, beta, alpha)
    return call(operation, (batch._pattern,), (batch._operand(), dense, input), options, out)


def _unprepared_product(a: Any, x: HostArray, out: object) -> HostArray | None:
    """a @ x for a SciPy matrix, or one of ours that shares its values. None if the general path must do it."""
    if type(a) not in MATRIX_CLASSES:
        return HOST.unprepared.matmul(a, x, out)
    rows = a._values.rows_for(a._pattern) if out is None and isinstance(a._values, Tied) else None
    if rows is None:
        return None
    return HOST.unprepared.matmul_unprepared(rows.indptr, rows.indices, rows.data, a._pattern.shape, 0, x)


def addmm(
    input: ArrayLike,
    x: Factor,
    y: Factor,
    beta: complex = 1.0,
    alpha: complex = 1.0,
    *,
    out: ArrayLike | None = None,
) -> Any:
    """Compute ``beta * input + alpha * (x @ y)`` in one pass, and round it once.

    Parameters
    ----------
    input : array or scalar
        It broadcasts to the shape of the product, so it can be a bias.
    x, y : one sparse matrix or `Batch`, and one array
        The array is a vector or a matrix. Beside a batch it may also be a stack of matrices, as for `matmul`.
    beta, alpha : number
        With ``beta=0`` the values of `input` are ignored, even a NaN.
    out : array, optional
        Receives the result. It must have the result's shape and dtype. ``out=input`` accumulates in place.

    Returns
    -------
    array
        Of the kind of the dense arguments. Integer operands give int64, if `beta` and `alpha` are whole numbers.

    Examples
    --------
    >>> a = so.CSR([0, 1, 3], [2, 0, 1], [5.0, 6.0, 7.0], shape=(2, 3))
    >>> so.addmm([100.0, 100.0], a, [1.0, 2.0, 3.0], alpha=-1)
    array([85., 80.])
    """
    addend, beta, alpha = sum_terms(input, beta, alpha)
    left, right = sparse_rank(x), sparse_rank(y)
    if left == 3 or right == 3:
        return _batch_product(x, y, addend, beta, alpha, out)
    if left == right:
        _refuse_kinds("one of x and y must be sparse and the other dense, but they are", x, y)
    operation, sparse, dense = (ADDMM, x, y) if left else (RADDMM, y, x)
    matrix = as_matrix(sparse, operation.patterns[0])
    return call(operation, (matrix._pattern,), (matrix._operand(), dense, addend), (beta, alpha), out)


def sum_terms(input: object, beta: Any, alpha: Any) -> tuple[Any, complex, complex]:
    """Check `input`, `beta` and `alpha` of `addmm`, and return them as its operations take them.

    A scalar input becomes None, which stands for ones, and is folded into `beta`.
    """
    if type(beta) is not float or type(alpha) is not float:
        beta, alpha = _number(beta, "beta"), _number(alpha, "alpha")
    if input is None:
        raise TypeError("input must be an array or a number, but it is None")
    if type(input) not in PYTHON_SCALARS:
        return input, beta, alpha
    constant = _number(input, "input")  # It joins its factor, and so adopts the product's dtype.
    if isinstance(constant, int) and isinstance(beta, float) and beta % 1 == 0 and abs(beta * constant) < 2**63:
        beta = int(beta)  # A float would round an integer beyond 2**53.
    return None, beta and beta * constant, alpha


def _number(value: Any, name: str) -> complex:
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, PYTHON_SCALARS):
        raise TypeError(f"{name} must be a number, but it is a {type(value).__name__}")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError(f"{name} must fit int64 if it is an integer, but it has {value.bit_length()} bits")
    return value + 0  # Not a bool.


def masked_matmul(x: SparseLike | ArrayLike, y: SparseLike | ArrayLike, mask: SparseLike) -> Any:
    """Compute ``x @ y`` at the entries of a sparse matrix only, without forming the product.

    Parameters
    ----------
    x, y : two arrays or two sparse matrices, (m, k) and (k, n)
        An array `y` is read in place if it is the transpose of a C-contiguous one. Nothing is conjugated.
        Arrays may also be stacks, (b, m, k) and (b, k, n). Of `x`, `y` and `mask`, a single matrix serves all items.
    mask : sparse matrix, (m, n), or batch, (b, m, n)
        Its values are ignored.

    Returns
    -------
    sparse matrix or Batch
        Of the kind and format of `mask`, with the same entries in the same order. A `Batch`, if any argument has
        three axes.

    Examples
    --------
    >>> mask = so.COO([0, 1], [1, 0], shape=(2, 2))
    >>> so.masked_matmul([[1.0, 2.0], [3.0, 4.0]], [[1.0, 10.0], [1.0, 10.0]], mask).data
    array([30.,  7.])
    """
    if type(x) is type(y) is np.ndarray and is_own_matrix(mask):
        values = _replay(MASKED_MATMUL, (mask._pattern,), (x, y), (), None, None)
        if values is not None:
            return mask._with_values(Shared(values))
    are_sparse = _are_both_sparse(x, y)
    if not are_sparse and 3 in (len(shape_of(x, "x")), len(shape_of(y, "y"))):
        return _masked_batch(x, y, mask)
    if not is_own_matrix(mask):
        return _masked_batch(x, y, mask) if is_batch(mask) else _masked_by_foreign(x, y, mask)
    pattern = mask._pattern
    values = Factors(x, y, ("x", "y")).at(pattern) if are_sparse else call(MASKED_MATMUL, (pattern,), (x, y))
    return mask._with_parts(pattern, Shared(values))


def _masked_batch(x: object, y: object, mask: object) -> Any:
    """`masked_matmul` with a batch as its result. A mask that serves several items becomes their shared pattern."""
    if is_sparse(x):
        _refuse_kinds("x and y must be dense if mask is a batch, but they are", x, y)
    if is_batch(mask):
        batch = as_batch_pattern(mask, "mask")
        pattern, count, shares_pattern = batch._pattern, batch._count, batch._shares_pattern
    else:
        pattern, count, shares_pattern = as_kept_pattern(mask, "mask"), 1, True
    for shape in (shape_of(x, "x"), shape_of(y, "y")):
        if count == 1 and len(shape) == 3 and shape[0] != 1:
            count, shares_pattern = shape[0], True
    values = call(BATCH_MASKED_MATMUL, (pattern,), (x, y), (count, shares_pattern))
    return batch_on(pattern, Shared(values), count, shares_pattern=shares_pattern)


def _are_both_sparse(x: object, y: object) -> bool:
    if (are_sparse := is_sparse(x)) != is_sparse(y):
        _refuse_kinds("x and y must be both dense or both sparse, but they are", x, y)
    return are_sparse


def _refuse_kinds(complaint: str, x: object, y: object) -> NoReturn:
    refuse_unknown_sparse(x, "x")
    refuse_unknown_sparse(y, "y")
    raise TypeError(f"{complaint} a {type(x).__name__} and a {type(y).__name__}")


@opaque
def _masked_by_foreign(x: object, y: object, mask: object) -> Any:
    foreign = as_foreign(mask, "mask")
    factors = Factors(x, y, ("x", "y")) if _are_both_sparse(x, y) else None
    foreign.require_gradient_support(factors.arrays() if factors else (x, y), "x or y", "mask")
    parts = foreign.parts("mask", differentiable=False)
    pattern, library = borrow(parts, "mask")._pattern, library_of(parts.first)
    values = factors.at(pattern, library) if factors else call(MASKED_MATMUL, (pattern,), (x, y), library=library)
    return foreign.library.like(mask, parts, values)
