"""The functions of `sparseops.dask`: each builds a task graph, whose tasks call our kernels on one row block."""

import operator
from contextlib import AbstractContextManager
from functools import cache
from itertools import pairwise
from math import isnan
from typing import Any, TypeAlias, cast

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from sparseops._adapters.dense import as_dense, library_of
from sparseops._adapters.numpy import NUMPY
from sparseops._api import products
from sparseops._core.arrays import ArrayLike
from sparseops._core.dtypes import accumulator, product_dtype
from sparseops._sparse.matrix import as_matrix

try:
    import dask.array as da
    from dask.base import tokenize
    from threadpoolctl import ThreadpoolController
except ImportError as error:
    raise ImportError(f"sparseops.dask needs {error.name}: pip install 'dask[array]'") from error

_Lazy: TypeAlias = Any  # A dask.array.Array.

# Partial results that one task adds up. More make fewer tasks, but a worker holds them all at once.
_FAN_IN = 4


def from_scipy(a: Any, blocks: int) -> _Lazy:
    """Split a matrix into row blocks with about the same number of entries.

    Parameters
    ----------
    a : SciPy sparse matrix
        In any format. It is copied.
    blocks : int
        How many blocks to make. A row is never split, so there are at most as many as rows.

    Returns
    -------
    dask.array.Array
        Of CSR blocks.

    Examples
    --------
    >>> import scipy.sparse, sparseops.dask
    >>> sparseops.dask.from_scipy(scipy.sparse.csr_array(np.tri(4)), 2).chunks
    ((3, 1), (4,))
    """
    if not scipy.sparse.issparse(a):
        raise TypeError(f"a must be a SciPy sparse matrix, but it is a {type(a).__name__}")
    if isinstance(blocks, bool) or not hasattr(blocks, "__index__"):
        raise TypeError(f"blocks must be an integer, but it is a {type(blocks).__name__}")
    if blocks < 1:
        raise ValueError(f"blocks must be at least 1, but it is {blocks}")
    as_matrix(a, "a")  # SciPy's own conversions trust the indices.
    a = cast(Any, a).tocsr()
    bounds = _balanced_bounds(a.indptr, max(min(operator.index(blocks), a.shape[0]), 1))
    name = f"from_scipy-{tokenize(type(a), a.shape, a.indptr, a.indices, a.data, bounds)}"
    graph = {(name, i, 0): a[start:end].copy() for i, (start, end) in enumerate(pairwise(bounds))}
    chunks = tuple(end - start for start, end in pairwise(bounds)), (a.shape[1],)
    return da.Array(graph, name, chunks, meta=type(a)((0, 0), dtype=a.dtype))


def matmul(a: _Lazy, x: ArrayLike, *, transpose: bool = False) -> _Lazy:
    """Multiply a sparse matrix, or its transpose, by a dense array.

    Parameters
    ----------
    a : Dask array of SciPy CSR row blocks, (m, n)
    x : NumPy or Dask array, (n,) or (n, k)
        With `transpose`, it has m rows.
    transpose : bool
        Whether to compute ``a.T @ x``. Nothing is conjugated.

    Returns
    -------
    dask.array.Array
        Lazy and dense, with the column chunks of `x`. Its rows are chunked like `a`, or with `transpose` not at all.

    Examples
    --------
    >>> import scipy.sparse, sparseops.dask
    >>> a = sparseops.dask.from_scipy(scipy.sparse.csr_array(np.tri(4)), 2)
    >>> sparseops.dask.matmul(a, np.ones(4), transpose=True).compute()
    array([4., 3., 2., 1.])
    """
    a, x = _row_blocks(a, "a"), _dense(x, "x")
    length, axis = (a.shape[0], "rows") if transpose else (a.shape[1], "columns")
    if x.ndim not in (1, 2) or x.shape[0] != length:
        raise ValueError(f"x must be ({length},) or ({length}, k), as a has that many {axis}, but it is {x.shape}")
    dtype, k = product_dtype(a.dtype, x.dtype), "k" * (x.ndim - 1)
    if not transpose:
        return _blockwise(_product, f"i{k}", a, "ij", _chunked(x, 0, -1), f"j{k}", meta=np.empty((0,) * x.ndim, dtype))
    x, wide = _chunked(x, 0, a.chunks[0]).astype(accumulator(dtype)), accumulator(dtype)
    meta = np.empty((0,) * (x.ndim + 1), wide)
    partials = _blockwise(_partial_product, f"ij{k}", a, "ij", x, f"i{k}", adjust_chunks={"i": 1}, meta=meta)
    return partials.sum(axis=0, split_every=_FAN_IN).astype(dtype)


def masked_matmul(x: ArrayLike, y: ArrayLike, mask: _Lazy) -> _Lazy:
    """Compute ``x @ y`` at the entries of a sparse matrix only.

    Parameters
    ----------
    x : NumPy or Dask array, (m, k)
    y : NumPy or Dask array, (k, n)
        Each worker holds all of it.
    mask : Dask array of SciPy CSR row blocks, (m, n)
        Its values are ignored.

    Returns
    -------
    dask.array.Array
        Lazy, with the blocks and entries of `mask`.

    Examples
    --------
    >>> import scipy.sparse, sparseops.dask
    >>> mask = sparseops.dask.from_scipy(scipy.sparse.eye_array(2), 2)
    >>> sparseops.dask.masked_matmul([[1.0], [2.0]], [[3.0, 4.0]], mask).compute().data
    array([3., 8.])
    """
    x, y, mask = _dense(x, "x"), _dense(y, "y"), _row_blocks(mask, "mask")
    if x.ndim != 2 or y.ndim != 2 or x.shape[1] != y.shape[0]:
        raise ValueError(f"x and y must have shapes (m, k) and (k, n), but they have {x.shape} and {y.shape}")
    if mask.shape != (shape := (x.shape[0], y.shape[1])):
        raise ValueError(f"mask must have the shape of x @ y, {shape}, but it has shape {mask.shape}")
    dtype = product_dtype(x.dtype, y.dtype)
    if accumulator(dtype) != dtype:
        raise TypeError(f"x and y give {dtype}, which SciPy blocks cannot hold. Pass x.astype('float32').")
    # The kernel reads y by columns. Laying it out so here saves every block a copy.
    columns = _chunked(_chunked(y.T, 0, -1), 1, -1).map_blocks(
        np.ascontiguousarray, dtype, meta=np.empty((0, 0), dtype)
    )
    rows, meta = _chunked(_chunked(x, 0, mask.chunks[0]), 1, -1), type(mask._meta)((0, 0), dtype=dtype)
    return _blockwise(_masked_product, "ij", rows, "ik", columns, "jk", mask, "ij", meta=meta)


def _balanced_bounds(indptr: NDArray[Any], blocks: int) -> list[int]:
    """The blocks' bounds in rows. Each takes an equal share of the entries left, so a long row starves no other."""
    bounds, rows = [0], len(indptr) - 1
    for left in range(blocks, 1, -1):
        start = int(indptr[bounds[-1]])
        goal = start + (int(indptr[-1]) - start) // left
        end = int(indptr.searchsorted(indptr.dtype.type(goal)))
        end -= bool(end and goal - indptr[end - 1] < indptr[end] - goal)
        bounds.append(min(max(end, bounds[-1] + 1), rows - left + 1))
    return [*bounds, rows]


def _require_known_shape(array: _Lazy, name: str) -> None:
    if any(map(isnan, array.shape)):
        raise ValueError(f"{name} has chunks of unknown size. Call {name}.compute_chunk_sizes().")


def _row_blocks(a: _Lazy, name: str) -> _Lazy:
    if not isinstance(a, da.Array):
        raise TypeError(f"{name} must be a Dask array, as from_scipy() makes, but it is a {type(a).__name__}")
    if not scipy.sparse.issparse(a._meta):
        raise TypeError(
            f"{name} must have SciPy sparse blocks, but its meta is a {type(a._meta).__name__}. "
            "If the blocks are sparse, make it with meta=scipy.sparse.csr_array((0, 0), dtype=dtype)."
        )
    if a.ndim != 2:
        raise ValueError(f"{name} must be 2-D, but it has shape {a.shape}")
    _require_known_shape(a, name)
    return _chunked(a, 1, -1)


def _dense(x: ArrayLike, name: str) -> _Lazy | NDArray[Any]:
    """A Dask array, or a NumPy array that `_chunked` will make one."""
    if isinstance(x, da.Array):
        as_dense(x._meta, name)
        _require_known_shape(x, name)
        return x
    if library_of(x) is not NUMPY or not isinstance(dense := as_dense(x, name), np.ndarray):
        raise TypeError(f"{name} must be a NumPy or Dask array, but it is a {type(x).__name__}")
    return dense


def _chunked(x: _Lazy | NDArray[Any], axis: int, chunks: int | tuple[int, ...]) -> _Lazy:
    """`x` as a Dask array with those chunks along `axis`, so that no worker is sent more of it than it needs."""
    if isinstance(x, da.Array):
        return x.rechunk({axis: chunks})
    return da.from_array(x, tuple(chunks if each == axis else -1 for each in range(x.ndim)))


def _blockwise(*arguments: Any, meta: Any, **options: Any) -> _Lazy:
    """`da.blockwise` on operands whose chunks agree. A task gets one with a summed axis as a list of one block."""
    return da.blockwise(*arguments, meta=meta, dtype=meta.dtype, align_arrays=False, **options)


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


def _one_thread() -> AbstractContextManager[Any]:
    """Hold our kernels to the one core that Dask gives a task. OpenMP's limit affects only the calling thread."""
    return _openmp().limit(limits=1)


def _product(a: list[Any], x: list[NDArray[Any]]) -> NDArray[Any]:
    with _one_thread():
        return products.matmul(a[0], x[0])


def _partial_product(a: Any, x: NDArray[Any]) -> NDArray[Any]:
    with _one_thread():
        return products.matmul(a.T, x)[None]


def _masked_product(rows: list[NDArray[Any]], columns: list[NDArray[Any]], mask: Any) -> Any:
    with _one_thread():
        return products.masked_matmul(rows[0], columns[0].T, mask)
