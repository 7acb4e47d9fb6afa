"""Products of a sparse matrix with dense arrays."""

import numpy as np

from sparseops import _foreign
from sparseops._arrays import as_dense, require_device, wrap_like
from sparseops._libraries import Array, is_tensor
from sparseops._matrix import Matrix, SparseLike, as_matrix, borrow, foreign_parts, is_sparse, values_of
from sparseops._multiply import masked_product, product
from sparseops._quick import quick_masked_matmul, quick_product
from sparseops._tracking import is_tracked, needs_gradient, operators, untraced


def mv(x: SparseLike, vec: Array, *, out: Array | None = None) -> Array:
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
    if type(vec) is np.ndarray and vec.ndim == 1 and (result := quick_product(x, vec, out)) is not None:
        return result
    if is_tracked(vec, values=values_of(x), out=out):
        return operators().product("mv", x, "x", vec, "vec", out)
    return multiply_vector(x, vec, out)


@untraced
def multiply_vector(x: SparseLike, vec: Array, out: Array | None) -> Array:
    """`mv`, with no regard for gradients."""
    matrix, vector = as_matrix(x, "x"), as_dense(vec, "vec")
    if vector.shape != matrix._shape[1:]:
        raise ValueError(f"vec must have shape {matrix._shape[1:]}, as x has that many columns, but has {vector.shape}")
    require_device(vector, "vec", matrix._device, "x")
    result = product(matrix, 0, vector, out)
    return wrap_like(result, vec) if out is None else out


def matmul(x: SparseLike | Array, y: SparseLike | Array, *, out: Array | None = None) -> Array:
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
    if type(y) is np.ndarray and (result := quick_product(x, y, out)) is not None:
        return result
    sparse_first = is_sparse(x)
    if sparse_first == is_sparse(y):
        raise TypeError(f"one of x and y must be sparse and the other dense, but they are {_kinds(x, y)}")
    if sparse_first and is_tracked(y, values=values_of(x), out=out):
        return operators().product("matmul", x, "x", y, "y", out)
    if not sparse_first and is_tracked(x, values=values_of(y), out=out):
        return operators().product("rmatmul", y, "y", x, "x", out)
    return multiply_arrays(x, y, sparse_first, out)


@untraced
def multiply_arrays(x: SparseLike | Array, y: SparseLike | Array, sparse_first: bool, out: Array | None) -> Array:
    """`matmul`, with no regard for gradients."""
    if sparse_first:
        matrix, dense, array = as_matrix(x, "x"), as_dense(y, "y"), y
        if dense.shape[-2:][:1] != matrix._shape[1:]:
            raise ValueError(f"y must have {matrix._shape[1]} rows, as x has that many columns, but is {dense.shape}")
        require_device(dense, "y", matrix._device, "x")
    else:
        matrix, dense, array = as_matrix(y, "y"), as_dense(x, "x"), x
        if dense.shape[-1:] != matrix._shape[:1]:
            raise ValueError(f"x must have {matrix._shape[0]} columns, as y has that many rows, but is {dense.shape}")
        require_device(dense, "x", matrix._device, "y")
    result = product(matrix, 0 if sparse_first else 1, dense, out)
    return wrap_like(result, array) if out is None else out


def masked_matmul(x: Array, y: Array, mask: SparseLike) -> SparseLike:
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
    if type(x) is np.ndarray and type(y) is np.ndarray and (result := quick_masked_matmul(x, y, mask)) is not None:
        return result
    if is_tracked(x, y):
        if isinstance(mask, Matrix) or is_tensor(mask):
            return operators().masked_matmul(x, y, mask)
        if is_sparse(mask) and (needs_gradient(x) or needs_gradient(y)):
            raise TypeError(
                f"x or y requires a gradient, which a {type(mask).__name__} like mask cannot carry. "
                "Pass sparseops.asparse(mask)."
            )
    return multiply_masked(x, y, mask)


@untraced
def multiply_masked(x: Array, y: Array, mask: SparseLike) -> SparseLike:
    """`masked_matmul`, with no regard for gradients."""
    left, right = as_dense(x, "x"), as_dense(y, "y")
    parts = None if isinstance(mask, Matrix) else foreign_parts(mask, "mask")
    matrix = mask if parts is None else borrow(parts, "mask")
    if left.ndim != 2 or right.ndim != 2 or left.shape[1] != right.shape[0]:
        raise ValueError(f"x and y must have shapes (m, k) and (k, n), but they have {left.shape} and {right.shape}")
    if matrix._shape != (shape := (left.shape[0], right.shape[1])):
        raise ValueError(f"mask must have the shape of x @ y, {shape}, but it has shape {matrix._shape}")
    device = matrix._device
    require_device(left, "x", device, "mask")
    require_device(right, "y", device, "mask")
    values = masked_product(left, right, matrix)
    return matrix.with_data(wrap_like(values, x, y)) if parts is None else _foreign.like(mask, parts, values)


def _kinds(x: object, y: object) -> str:
    return f"a {type(x).__name__} and a {type(y).__name__}"
