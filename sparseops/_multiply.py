"""Carries out a product whose arguments have been checked: its dtype, its layouts, and the choice of kernel."""

from functools import cache
from math import prod

from sparseops._arrays import as_output, can_write_directly, packed
from sparseops._backend import Dense
from sparseops._broadcast import Shape
from sparseops._dispatch import backend, kernel
from sparseops._dtypes import INT64, DType, native, promote
from sparseops._libraries import Array
from sparseops._matrix import Matrix
from sparseops._values import take


@cache
def product_dtype(first: DType, second: DType) -> DType:
    return INT64 if first.kind in "iub" and second.kind in "iub" else promote(first, second)


def product(matrix: Matrix, kept_axis: int, dense: Dense, out: Array | None) -> Dense:
    """matrix @ dense, which keeps the matrix's axis 0, or dense @ matrix, which keeps its axis 1."""
    values, device = matrix._values.read(), backend(matrix._device)
    dtype = product_dtype(native(dense.dtype) if values is None else values.dtype, dense.dtype)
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
    elif target is not None and can_write_directly(target, dtype, (dense, values, *_borrowed_indices(matrix))):
        result = target
    else:
        result = device.empty(shape, dtype, dense)
    _multiply(matrix, kept_axis ^ matrix._flip, dense, result)
    if flipped:
        result = result.reshape((length, *shape[:-1])).transpose((*range(1, len(shape)), 0))
    if target is not None and result is not target:
        device.copy(result, target)
    return result


def _borrowed_indices(matrix: Matrix) -> tuple[Dense, ...]:
    return () if matrix._pattern.lasting else matrix._pattern.arrays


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
    values = matrix._values
    factor = values.factor(axis, dtype)
    if dense.ndim == 1:
        kernel("mv", dtype, device)(factor, packed(dense, dtype, 1), result)
    else:
        dense = packed(dense, dtype, dense.ndim - 1 if dense.ndim <= 3 else 0)
        kernel("matmul", dtype, device)(
            factor, dense.reshape(_stacked(dense.shape)), result.reshape(_stacked(result.shape))
        )
    if device == "cpu" and (factor.lasting or factor.values is values.shared):
        values.ready[axis] = factor.packed


def _stacked(shape: Shape) -> Shape:
    return (prod(shape[:-2]), *shape[-2:])


def _scatter(matrix: Matrix, axis: int, dense: Dense, result: Dense) -> None:
    """Add up the entries as they are stored: for a single product, that beats grouping them first."""
    pattern, dtype, values = matrix._pattern, result.dtype, matrix._values.read()
    sources = pattern.view(0).indptr if pattern.compressed else pattern.ids(1 - axis)
    weights = None if values is None else packed(values, dtype)
    run = kernel("scatter_matmul", dtype, "cpu")
    run(pattern.ids(axis), sources, pattern.compressed, weights, packed(dense, dtype, 1), result)


def masked_product(x: Dense, y: Dense, mask: Matrix) -> Dense:
    """x @ y at each entry of the mask."""
    dtype, flip = product_dtype(x.dtype, y.dtype), mask._flip
    values = backend(mask._device).empty((mask._pattern.nnz,), dtype, x)
    if not values.size:
        return values
    # Shuffled entries miss the cache on both sides. Sorted by one, they cost only a shuffle of the results.
    entries = mask._pattern.sorted_entries()
    rows, cols = (mask._ids(0), mask._ids(1)) if entries is None else (entries.ids[flip], entries.ids[not flip])
    kernel("masked_matmul", dtype, mask._device)(packed(x, dtype, 1), rows, packed(y.T, dtype, 1), cols, values)
    return values if entries is None else take(values, entries.places)
