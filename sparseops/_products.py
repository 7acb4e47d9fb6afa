"""Products of a sparse matrix with dense arrays."""

from functools import cache
from math import prod

from sparseops import _foreign
from sparseops._arrays import as_dense, as_output, can_write_directly, packed, require_device, wrap_like
from sparseops._backend import Dense
from sparseops._broadcast import Shape
from sparseops._dispatch import backend, kernel
from sparseops._dtypes import INT64, DType, native, promote
from sparseops._libraries import Array
from sparseops._matrix import Matrix, SparseLike, as_matrix, borrow, foreign_parts, is_sparse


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
    matrix, vector = as_matrix(x, "x"), as_dense(vec, "vec")
    if vector.shape != matrix._shape[1:]:
        raise ValueError(f"vec must have shape {matrix._shape[1:]}, as x has that many columns, but has {vector.shape}")
    require_device(vector, "vec", matrix._device, "x")
    result = _product(matrix, 0, vector, out)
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
    sparse_first = is_sparse(x)
    if sparse_first == is_sparse(y):
        raise TypeError(f"one of x and y must be sparse and the other dense, but they are {_kinds(x, y)}")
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
    result = _product(matrix, 0 if sparse_first else 1, dense, out)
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
    dtype = _product_dtype(left.dtype, right.dtype)
    values = backend(device).empty((matrix._pattern.nnz,), dtype, left)
    if values.size:
        run = kernel("masked_matmul", dtype, device)
        run(packed(left, dtype, 1), matrix._ids(0), packed(right.T, dtype, 1), matrix._ids(1), values)
    return matrix.with_data(wrap_like(values, x, y)) if parts is None else _foreign.like(mask, parts, values)


def _kinds(x: object, y: object) -> str:
    return f"a {type(x).__name__} and a {type(y).__name__}"


@cache
def _product_dtype(first: DType, second: DType) -> DType:
    return INT64 if first.kind in "iub" and second.kind in "iub" else promote(first, second)


def _product(matrix: Matrix, kept_axis: int, dense: Dense, out: Array | None) -> Dense:
    """matrix @ dense, which keeps the matrix's axis 0, or dense @ matrix, which keeps its axis 1."""
    values, device = matrix._values.read(), backend(matrix._device)
    dtype = _product_dtype(native(dense.dtype) if values is None else values.dtype, dense.dtype)
    shape, length = dense.shape, matrix._shape[kept_axis]
    shape = (*shape[:-1], length) if kept_axis or len(shape) == 1 else (*shape[:-2], length, shape[-1])
    target = None if out is None else as_output(out, shape, dtype, matrix._device)
    if 0 in shape:
        return device.empty(shape, dtype, dense)
    # Kernels keep the sparse side on the left: dense @ matrix is the transpose of matrix.T @ dense.T.
    flipped = kept_axis and len(shape) > 1
    if flipped:
        dense = _last_axis_first(dense, dtype)
        result = device.empty((length, dense.shape[1]), dtype, dense)
    elif target is not None and can_write_directly(target, dtype, (dense, values)):
        result = target
    else:
        result = device.empty(shape, dtype, dense)
    _multiply(matrix, kept_axis ^ matrix._flip, dense, result)
    if flipped:
        result = result.reshape((length, *shape[:-1])).transpose((*range(1, len(shape)), 0))
    if target is not None and result is not target:
        device.copy(result, target)
    return result


def _last_axis_first(dense: Dense, dtype: DType) -> Dense:
    """(..., n) -> (n, everything else)."""
    moved = dense.transpose((dense.ndim - 1, *range(dense.ndim - 1)))
    return packed(moved, dtype, 1).reshape((dense.shape[-1], prod(dense.shape[:-1])))


def _multiply(matrix: Matrix, axis: int, dense: Dense, result: Dense) -> None:
    """Fill the contiguous result, whose rows are that axis of the matrix's pattern."""
    pattern, dtype, device = matrix._pattern, result.dtype, matrix._device
    if not pattern.lasting:
        if dense.ndim == 1:
            pattern.keep_index_width()
        if device == "cpu" and dense.ndim <= 2 and (axis or not pattern.compressed):
            _scatter(matrix, axis, dense, result)
            return
    factor = matrix._values.factor(axis, dtype)
    if dense.ndim == 1:
        kernel("mv", dtype, device)(factor, packed(dense, dtype, 1), result)
    else:
        dense = packed(dense, dtype, dense.ndim - 1 if dense.ndim <= 3 else 0)
        kernel("matmul", dtype, device)(
            factor, dense.reshape(_stacked(dense.shape)), result.reshape(_stacked(result.shape))
        )


def _stacked(shape: Shape) -> Shape:
    return (prod(shape[:-2]), *shape[-2:])


def _scatter(matrix: Matrix, axis: int, dense: Dense, result: Dense) -> None:
    """Add up the entries as they are stored: for a single product, that beats grouping them first."""
    pattern, dtype, values = matrix._pattern, result.dtype, matrix._values.read()
    sources = pattern.view(0).indptr if pattern.compressed else pattern.ids(1 - axis)
    if dense.ndim == 1:
        dense, result = dense[:, None], result[:, None]
    weights = None if values is None else packed(values, dtype)
    run = kernel("scatter_matmul", dtype, "cpu")
    run(pattern.ids(axis), sources, pattern.compressed, weights, packed(dense, dtype, 1), result)
