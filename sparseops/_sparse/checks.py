"""From a caller's index arrays to a pattern that kernels can trust."""

import operator
from typing import Any

import numpy as np

from sparseops._adapters.dense import as_dense
from sparseops._adapters.registry import Parts
from sparseops._backends.dispatch import backend_of
from sparseops._backends.layout import contiguous, copy_of, move, to_host
from sparseops._core.arrays import Dense, Described, require_device, require_shape
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import INT32, INT64, DType
from sparseops._sparse.blocks import block_diagonal
from sparseops._sparse.pattern import Entries, Pattern

INDEX_NAMES = {"csr": ("indptr", "indices"), "csc": ("indptr", "indices"), "coo": ("row", "col")}


def checked_pattern(parts: Parts, prefix: str = "", *, kept: bool = True) -> Pattern:
    """Check a matrix's index arrays, and return their pattern.

    Errors put `prefix` before the arrays' names. A pattern that is not `kept` serves one call, and may use the arrays
    in place. One that is kept holds the very copies that were checked, whatever the caller writes meanwhile.
    """
    (rows, columns), transposed = checked_shape(parts.shape), parts.format == "csc"
    sizes, axes = ((columns, rows), ("columns", "rows")) if transposed else ((rows, columns), ("rows", "columns"))
    first_name, second_name = (prefix + name for name in INDEX_NAMES[parts.format])
    first, second = _index_array(parts.first, first_name), _index_array(parts.second, second_name)
    require_device(second, second_name, first.device, first_name)
    dtype = narrowest_index_dtype(first, second)
    if parts.format != "coo":
        first = copy_of(first, dtype) if kept else contiguous(first, dtype)
        _check_indptr(first, first_name, sizes[0], axes[0], second.shape[0], second_name)
    elif first.shape != second.shape:
        raise ValueError(f"{first_name} has {first.shape[0]} entries, but {second_name} has {second.shape[0]}")
    else:
        first = _checked_indices(first, dtype, first_name, sizes[0], axes[0], kept)
    second = _checked_indices(second, dtype, second_name, sizes[1], axes[1], kept)
    return Pattern(Entries((first, second), sizes, compressed=parts.format != "coo", kept=kept), transposed)


def checked_blocks(parts: Parts, prefix: str = "", *, kept: bool = True) -> tuple[Pattern, Dense | None]:
    """Check a batch's index arrays, and return its block-diagonal pattern and each entry's original position.

    The positions are None if the entries keep their order. Only a pattern that is `kept` has its entries grouped by
    item, since products do not need that.
    """
    shape, names = checked_shape(parts.shape, 3), [prefix + name for name in INDEX_NAMES[parts.format]]
    sizes, axes = shape[1:], ("rows", "columns")
    if parts.format == "csc":
        sizes, axes = sizes[::-1], axes[::-1]
    views = _index_array(parts.first, names[0], 2), _index_array(parts.second, names[1])
    require_device(views[1], names[1], device := views[0].device, names[0])
    first, second = (to_host(each).astype(narrowest_index_dtype(*views), order="C") for each in views)
    require_shape(first, names[0], (2, second.size) if parts.format == "coo" else (shape[0], sizes[0] + 1))
    _check_range(second, names[1], sizes[1], axes[1])
    order = None
    if parts.format == "coo":
        _check_range(first[0], f"{prefix}item", shape[0], "items")
        _check_range(first[1], names[0], sizes[0], axes[0])
        if kept and (first[0, 1:] < first[0, :-1]).any():
            places = first[0].argsort(kind="stable")
            first, second, order = first[:, places], second[places], move(places, device)
    else:
        for item in np.flatnonzero((first[:, 0] != 0) | (first[:, 1:] < first[:, :-1]).any(axis=1))[:1]:
            _check_indptr(first[item], f"{names[0]}[{item}]", sizes[0], axes[0], second.size, names[1])
        if (total := sum(first[:, -1].tolist())) != second.size:
            raise ValueError(f"{names[0]} counts {total} entries in all its items, but {names[1]} has {second.size}")
    return block_diagonal(Parts(parts.format, first, second, None, shape), device, kept=kept), order


def checked_order(order: object, nnz: int, choices: int) -> Dense:
    """A checked int64 copy of `order`, which picks one of `choices` values for each of `nnz` entries."""
    require_shape(dense := _index_array(order, "order"), "order", (nnz,))
    return _checked_indices(dense, INT64, "order", choices, "entries", True)


def checked_shape(shape: Any, rank: int = 2) -> Shape:
    kind, number = ("a pair of", "two") if rank == 2 else ("three", "three")
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise TypeError(f"shape must be {kind} integers, but it is {shape!r}") from None
    if len(sizes) != rank or min(sizes) < 0 or max(sizes) >= 2**63 - 1:
        raise ValueError(f"shape must be {number} sizes from 0 to 2**63 - 2, but it is {sizes}")
    return sizes


def require_indices(indices: Described, name: str, rank: int = 1) -> None:
    """Raise unless `indices` holds integers, and has `rank` axes."""
    if indices.dtype.kind not in "iu" and 0 not in indices.shape:  # NumPy reads an empty list as float64.
        raise TypeError(f"{name} must hold integers, but it has dtype {indices.dtype}")
    if len(indices.shape) != rank:
        raise ValueError(f"{name} must be {rank}-D, but it has shape {indices.shape}")


def _index_array(array: object, name: str, rank: int = 1) -> Dense:
    require_indices(dense := as_dense(array, name), name, rank)
    return dense


def narrowest_index_dtype(*arrays: Dense) -> DType:
    """int32 if it holds every value of the arrays' dtypes, and otherwise int64."""
    needs_64_bits = any(a.dtype.kind in "iu" and a.itemsize >= (8 if a.dtype.kind == "i" else 4) for a in arrays)
    return INT64 if needs_64_bits else INT32


def index_at(indices: Dense, position: int) -> int:
    """`indices[position]` as an int, on any device. The array gives the device, since NumPy 2.0's scalars have none."""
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


def _checked_indices(indices: Dense, dtype: DType, name: str, size: int, axis: str, kept: bool) -> Dense:
    if kept and (copy := backend_of(indices.device).pattern.copy_in_range(indices, size, dtype)) is not None:
        return copy
    indices = copy_of(indices, dtype) if kept else contiguous(indices, dtype)
    _check_range(indices, name, size, axis)
    return indices


def _check_range(indices: Dense, name: str, size: int, axis: str) -> None:
    if (i := backend_of(indices.device).pattern.first_outside(indices, size)) >= 0:
        value = index_at(indices, i)
        if value < 0:
            raise ValueError(f"{name}[{i}] is {value}, but an index cannot be negative")
        hint = ". Are the indices 1-based?" if value == size else ""
        raise ValueError(f"{name}[{i}] is {value}, but the matrix has {size} {axis}{hint}")
