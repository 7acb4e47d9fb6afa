"""From a caller's index arrays to a pattern that kernels can trust."""

import operator
from typing import Any

from sparseops._adapters.dense import as_dense
from sparseops._adapters.registry import Parts
from sparseops._backends.dispatch import backend_of
from sparseops._backends.layout import contiguous, copy_of
from sparseops._core.arrays import Dense, require_device
from sparseops._core.dtypes import INT32, INT64, DType
from sparseops._sparse.pattern import Entries, Pattern

INDEX_NAMES = {"csr": ("indptr", "indices"), "csc": ("indptr", "indices"), "coo": ("row", "col")}


def checked_pattern(parts: Parts, prefix: str = "", *, kept: bool = True) -> Pattern:
    """Messages put `prefix` before the arrays' names. A pattern that is not `kept` may use the arrays in place."""
    sizes, axes, transposed = _checked_shape(parts.shape), ("rows", "columns"), parts.format == "csc"
    if transposed:
        sizes, axes = (sizes[1], sizes[0]), axes[::-1]
    first_name, second_name = (prefix + name for name in INDEX_NAMES[parts.format])
    first, second = _index_array(parts.first, first_name), _index_array(parts.second, second_name)
    require_device(second, second_name, first.device, first_name)
    # Copied before they are checked, so that no write by the caller can come in between.
    dtype, convert = narrowest_index_dtype(first, second), copy_of if kept else contiguous
    first, second = convert(first, dtype), convert(second, dtype)
    if parts.format != "coo":
        _check_indptr(first, first_name, sizes[0], axes[0], second.shape[0], second_name)
    elif first.shape != second.shape:
        raise ValueError(f"{first_name} has {first.shape[0]} entries, but {second_name} has {second.shape[0]}")
    else:
        _check_range(first, first_name, sizes[0], axes[0])
    _check_range(second, second_name, sizes[1], axes[1])
    return Pattern(Entries((first, second), sizes, compressed=parts.format != "coo", kept=kept), transposed)


def checked_order(order: object, nnz: int, choices: int) -> Dense:
    """A copy of an array that names one of `choices` values for each entry."""
    dense = copy_of(_index_array(order, "order"), INT64)
    if dense.shape != (nnz,):
        raise ValueError(f"order must have shape ({nnz},), but it has shape {dense.shape}")
    _check_range(dense, "order", choices, "entries")
    return dense


def _checked_shape(shape: Any) -> tuple[int, int]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise TypeError(f"shape must be a pair of integers, but it is {shape!r}") from None
    if len(sizes) != 2 or min(sizes) < 0 or max(sizes) >= 2**63 - 1:
        raise ValueError(f"shape must be two sizes from 0 to 2**63 - 2, but it is {sizes}")
    return sizes[0], sizes[1]


def _index_array(array: object, name: str) -> Dense:
    dense = as_dense(array, name)
    if dense.dtype.kind not in "iu" and dense.size:  # NumPy reads an empty list as float64.
        raise TypeError(f"{name} must hold integers, but it has dtype {dense.dtype}")
    if dense.ndim != 1:
        raise ValueError(f"{name} must be 1-D, but it has shape {dense.shape}")
    return dense


def narrowest_index_dtype(*arrays: Dense) -> DType:
    needs_64_bits = any(a.dtype.kind in "iu" and a.itemsize >= (8 if a.dtype.kind == "i" else 4) for a in arrays)
    return INT64 if needs_64_bits else INT32


def index_at(indices: Dense, position: int) -> int:
    """The back end is that of the array, since a scalar of NumPy 2.0 has no device."""
    return int(backend_of(indices.device).memory.to_host(indices[position]))


def require_rising(indptr: Dense, name: str) -> None:
    if (i := backend_of(indptr.device).pattern.first_decrease(indptr)) >= 0:
        before, after = index_at(indptr, i), index_at(indptr, i + 1)
        raise ValueError(f"{name} must never fall, but {name}[{i}] is {before} and {name}[{i + 1}] is {after}")


def _check_indptr(indptr: Dense, name: str, size: int, axis: str, nnz: int, indices_name: str) -> None:
    if indptr.shape[0] != size + 1:
        raise ValueError(f"{name} must have {size + 1} elements for {size} {axis}, but it has {indptr.shape[0]}")
    if (start := index_at(indptr, 0)) != 0:
        raise ValueError(f"{name} must start at 0, but {name}[0] is {start}")
    require_rising(indptr, name)
    if (end := index_at(indptr, size)) != nnz:
        raise ValueError(f"{name} ends at {end}, but {indices_name} has {nnz} entries")


def _check_range(indices: Dense, name: str, size: int, axis: str) -> None:
    if (i := backend_of(indices.device).pattern.first_outside(indices, size)) >= 0:
        value = index_at(indices, i)
        if value < 0:
            raise ValueError(f"{name}[{i}] is {value}, but an index cannot be negative")
        hint = ". Are the indices 1-based?" if value == size else ""
        raise ValueError(f"{name}[{i}] is {value}, but the matrix has {size} {axis}{hint}")
