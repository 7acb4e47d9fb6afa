"""Products of a sparse matrix with dense arrays."""

from typing import Any

import numpy as np

from sparseops._adapters.dense import library_of
from sparseops._adapters.scipy import compressed_axis
from sparseops._adapters.sparse import as_foreign
from sparseops._backends.cpu import fast
from sparseops._core.arrays import ArrayLike, HostArray
from sparseops._core.tracking import opaque
from sparseops._ops.call import call
from sparseops._ops.operation import Operation
from sparseops._ops.products import MASKED_MATMUL, MATMUL, MV, RMATMUL
from sparseops._sparse.matrix import Sparse, SparseLike, as_matrix, borrow, is_sparse
from sparseops._sparse.values import Shared

__all__ = ["masked_matmul", "matmul", "mv"]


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
    if type(vec) is np.ndarray and vec.ndim == 1 and (result := _fast_product(x, vec, out)) is not None:
        return result
    return _product(MV, x, vec, out)


def matmul(x: SparseLike | ArrayLike, y: SparseLike | ArrayLike, *, out: ArrayLike | None = None) -> Any:
    """Multiply a sparse matrix by a dense array, or a dense array by a sparse matrix.

    Parameters
    ----------
    x, y : one sparse matrix and one array
        The array is 1-D, 2-D or a stack of matrices, as in `numpy.matmul`.
    out : array, optional
        Receives the result. It must have the result's shape and dtype, and may overlap an operand.

    Returns
    -------
    array
        Of the kind of the dense operand. Two integer or bool operands give int64.

    Examples
    --------
    >>> a = so.CSR([0, 1, 3], [2, 0, 1], [5.0, 6.0, 7.0], shape=(2, 3))
    >>> so.matmul(a, np.ones((3, 2)))
    array([[ 5.,  5.],
           [13., 13.]])
    >>> so.matmul([1.0, 2.0], a)
    array([12., 14.,  5.])
    """
    if type(y) is np.ndarray and (result := _fast_product(x, y, out)) is not None:
        return result
    sparse_first = is_sparse(x)
    if sparse_first == is_sparse(y):
        kinds = f"a {type(x).__name__} and a {type(y).__name__}"
        raise TypeError(f"one of x and y must be sparse and the other dense, but they are {kinds}")
    return _product(MATMUL, x, y, out) if sparse_first else _product(RMATMUL, y, x, out)


def _product(operation: Operation, sparse: object, dense: object, out: object) -> Any:
    matrix = as_matrix(sparse, operation.patterns[0])
    return call(operation, (matrix._pattern,), (matrix._operand(), dense), (), out)


def _fast_product(a: Any, x: HostArray, out: object) -> HostArray | None:
    if isinstance(a, Sparse):
        return fast.matmul(a._plans, a._pattern.transposed, x, out) if a._plans else None
    kind: type = type(a)
    if out is None and (axis := compressed_axis(kind)) is not None:
        return fast.unchecked_matmul(a.indptr, a.indices, a.data, a.shape, axis, x)
    return None


def masked_matmul(x: ArrayLike, y: ArrayLike, mask: SparseLike) -> Any:
    """Compute ``x @ y`` at the entries of a sparse matrix only, without forming the product.

    Parameters
    ----------
    x : array, (m, k)
    y : array, (k, n)
        Read in place if it is the transpose of a C-contiguous array. Nothing is conjugated.
    mask : sparse matrix, (m, n)
        Its values are ignored.

    Returns
    -------
    sparse matrix
        Of the kind and format of `mask`, with the same entries in the same order.

    Examples
    --------
    >>> mask = so.COO([0, 1], [1, 0], shape=(2, 2))
    >>> so.masked_matmul([[1.0, 2.0], [3.0, 4.0]], [[1.0, 10.0], [1.0, 10.0]], mask).data
    array([30.,  7.])
    """
    if not isinstance(mask, Sparse):
        return _masked_by_foreign(x, y, mask)
    pattern, values = mask._pattern, None
    if type(x) is np.ndarray and type(y) is np.ndarray and pattern.plans:
        values = fast.masked_matmul(pattern.plans, pattern.transposed, x, y)
    return mask._with_values(Shared(call(MASKED_MATMUL, (pattern,), (x, y)) if values is None else values))


@opaque
def _masked_by_foreign(x: object, y: object, mask: object) -> Any:
    foreign = as_foreign(mask, "mask")
    if not foreign.library.carries_gradients and any(library_of(each).needs_gradient(each) for each in (x, y)):
        raise TypeError(
            f"x or y requires a gradient, which a {type(mask).__name__} like mask cannot carry. "
            "Pass sparseops.asparse(mask)."
        )
    parts = foreign.parts("mask", differentiable=False)
    values = call(MASKED_MATMUL, (borrow(parts, "mask")._pattern,), (x, y), library=library_of(parts.first))
    return foreign.library.like(mask, parts, values)
