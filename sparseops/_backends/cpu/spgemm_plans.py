"""Sparse times sparse: which way a product is taken, and the memory for its result."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from sparseops._backends.cpu import quota
from sparseops._backends.cpu.runtime import empty
from sparseops._backends.cpu.spgemm import Product
from sparseops._backends.interface import CheckedPattern, CompressedRows, SparseOperand
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import INT32, INT64, DType

_Operand: TypeAlias = SparseOperand[HostArray]
_Pattern: TypeAlias = CheckedPattern[HostArray]
_Allocate: TypeAlias = Callable[[tuple[int], DType], HostArray]

_NO_LIMIT = 2**62
_WIDE_FROM = 2**31  # The size that needs 64-bit indices.
# A result that cannot exceed this is not compared with the machine's memory, which takes some system calls.
_SURELY_FITTING_BYTES = 1 << 30
# Room for this many entries is taken whether or not a threshold will leave them. More are counted first.
_UNCOUNTED_ENTRIES = 1 << 16
# What it costs to clear an item of a dense result, and to regroup an entry of a matrix, in multiplications.
_CLEARING_COST = 0.25
_GROUPING_COST = 6
# The same to split a mask between two ways, for each entry of the three matrices.
_SPLITTING_COST = 24
# Rows that are drawn to see whether a threshold lets in too much, and those of them that are ignored as flukes.
_SAMPLED_ROWS, _FLUKES = 64, 6


class _Rows(NamedTuple):
    """A matrix as the kernels take it."""

    indptr: HostArray
    indices: HostArray
    values: HostArray | None
    columns: int

    def widened(self) -> "_Rows":
        return self._replace(
            indptr=self.indptr.astype(INT64, copy=False), indices=self.indices.astype(INT64, copy=False)
        )


def _rows_of(pattern: _Pattern, axis: int, operand: _Operand | None, dtype: DType) -> _Rows:
    groups = pattern.groups(axis)
    values = None if operand is None else operand.values_as(dtype, groups.order)
    return _Rows(groups.indptr, groups.indices, values, pattern.shape[1 - axis])


def _in_one_width(*matrices: _Rows) -> tuple[_Rows, ...]:
    is_mixed = any(each.indptr.dtype != matrices[0].indptr.dtype for each in matrices)
    return tuple([each.widened() for each in matrices]) if is_mixed else matrices


def _product(a: _Operand, b: _Operand, dtype: DType, row_cost: float = 0) -> "Product[_Rows]":
    left, right = _in_one_width(_rows_of(a.pattern, 0, a, dtype), _rows_of(b.pattern, 0, b, dtype))
    return Product(left, right, row_cost)


def multiply(a: _Operand, b: _Operand, dtype: DType) -> CompressedRows[HostArray]:
    product = _product(a, b, dtype)
    result = _room_for(product, _count(product, dtype, empty), dtype, empty)
    product.multiply(False, *result)
    return _narrowed(result, product)


def multiply_nonzeros(a: _Operand, b: _Operand, dtype: DType) -> CompressedRows[HostArray]:
    """`multiply` as SciPy has it: without the entries that sum to zero, in arrays that own their memory."""
    product = _product(a, b, dtype)
    result = _room_for(product, _count(product, dtype, np.empty), dtype, np.empty)
    product.multiply(True, *result)
    return _narrowed(_trimmed(result), product)


def select(
    a: _Operand, b: _Operand, dtype: DType, k: int, threshold: float | None, by_column: bool
) -> CompressedRows[HostArray]:
    product, bar = _product(a, b, dtype), _as_item(threshold, dtype)
    if bar is not None:
        _refuse_hopeless(product, dtype, k, bar)
    indptr = _count(product, dtype, np.empty, min(k, _NO_LIMIT), may_shrink=bar is not None)
    if bar is not None and product.size > max(_UNCOUNTED_ENTRIES, a.pattern.nnz):
        product.select(bar, by_column, indptr, None, None)
    result = _room_for(product, indptr, dtype, np.empty)
    product.select(bar, by_column, *result)
    return _narrowed(_trimmed(result), product)


def _refuse_hopeless(product: "Product[_Rows]", dtype: DType, k: int, bar: HostArray) -> None:
    """Raise if a sample of the rows has too many entries above the bar. A row is drawn in proportion to its terms."""
    a, b, limit = product.a, product.b, _most_entries(product, dtype)
    if (a.indptr.size - 1) * (k := min(k, b.columns)) <= limit:
        return
    starts = np.cumsum(np.r_[0.0, np.diff(b.indptr)[a.indices]])[a.indptr]
    rows = np.searchsorted(starts, np.random.default_rng(0).random(_SAMPLED_ROWS) * starts[-1], "right") - 1
    counts = np.zeros_like(a.indptr)
    counts[rows + 1] = k
    product.select(bar, False, counts, None, None)
    sizes = np.sort(counts[rows + 1] * product.terms / (starts[rows + 1] - starts[rows]))
    if sizes[:-_FLUKES].sum() / _SAMPLED_ROWS > 2 * limit:
        raise _too_large(product, round(sizes.mean()), dtype, "about ")


def _as_item(threshold: float | None, dtype: DType) -> HostArray | None:
    """None if every entry is above it."""
    if threshold is None:
        return None
    if dtype == INT64:
        return None if threshold < -(2**63) else np.array(math.floor(min(threshold, 2**63 - 1)), dtype)
    with np.errstate(over="ignore"):
        return np.array(float(threshold), dtype)


def _count(
    product: "Product[_Rows]", dtype: DType, allocate: _Allocate, row_limit: int = _NO_LIMIT, may_shrink: bool = False
) -> HostArray:
    """The room that each row needs. Counting stops once the result cannot fit in memory."""
    indptr = allocate(product.a.indptr.shape, product.a.indptr.dtype)
    limit = _NO_LIMIT if may_shrink else _most_entries(product, dtype)
    product.count(row_limit, limit, indptr)
    if product.size > limit:
        raise _too_large(product, product.size, dtype, "about ")
    return indptr


def _most_entries(product: "Product[_Rows]", dtype: DType) -> int:
    entry_bytes = product.a.indptr.itemsize + dtype.itemsize
    return _available_bytes(product.terms * entry_bytes) // entry_bytes


def _available_bytes(needed: float) -> int:
    return _NO_LIMIT if needed <= _SURELY_FITTING_BYTES else quota.memory_limit()


def _room_for(
    product: "Product[_Rows]", indptr: HostArray, dtype: DType, allocate: _Allocate
) -> CompressedRows[HostArray]:
    size, needed = product.size, _result_bytes(product, product.size, dtype)
    if needed > _available_bytes(needed):
        raise _too_large(product, size, dtype)
    if size >= _WIDE_FROM:
        product.set_operands(product.a.widened(), product.b.widened())
        indptr = indptr.astype(INT64, copy=False)
    try:
        return CompressedRows(indptr, allocate((size,), indptr.dtype), allocate((size,), dtype))
    except MemoryError:
        raise _too_large(product, size, dtype) from None


def _result_bytes(product: "Product[_Rows]", size: int, dtype: DType) -> int:
    return size * (dtype.itemsize + (INT64 if size >= _WIDE_FROM else product.a.indptr).itemsize)


def _too_large(product: "Product[_Rows]", size: int, dtype: DType, about: str = "") -> MemoryError:
    return MemoryError(
        f"the result would have {about}{size} entries and take {_result_bytes(product, size, dtype) / 2**30:.1f} "
        "GiB, which is more memory than there is. masked_matmul and matmul_topk compute only part of a product."
    )


def _trimmed(result: CompressedRows[HostArray]) -> CompressedRows[HostArray]:
    """Give back the room of the entries that were dropped."""
    for array in (result.indices, result.values):
        array.resize(result.indptr[-1], refcheck=False)
    return result


def _narrowed(result: CompressedRows[HostArray], product: "Product[_Rows]") -> CompressedRows[HostArray]:
    """An operand may need 64-bit indices where the result does not."""
    indptr, indices, values = result
    if indptr.dtype == INT32 or max(indptr.size - 1, product.b.columns, values.size) >= _WIDE_FROM:
        return result
    return CompressedRows(indptr.astype(INT32), indices.astype(INT32), values)


def multiply_dense(a: _Operand, b: _Operand, out: HostArray) -> None:
    _product(a, b, out.dtype, _CLEARING_COST * out.shape[1]).dense(out)


class _Way(NamedTuple):
    """A way to take a product at a mask. Along axis 1 it is that of the transposes, with the operands swapped."""

    axis: int
    left: _Operand
    right: _Operand
    mask: _Pattern
    by_dots: bool  # A dot product for each entry of the mask, and not whole rows of the product.

    def grouping_cost(self) -> int:
        axes = (self.left.pattern, self.axis), (self.right.pattern, self.axis ^ self.by_dots), (self.mask, self.axis)
        return sum(_GROUPING_COST * each.nnz + each.shape[axis] for each, axis in axes if each.compressed_axis != axis)

    def prepare(self, dtype: DType, places: HostArray | None = None) -> "tuple[Product[_Rows], _Rows]":
        """The product that has this way's multiplications, and the third matrix. `places` picks from the mask."""
        left, right, mask = _in_one_width(
            _rows_of(self.left.pattern, self.axis, self.left, dtype),
            _rows_of(self.right.pattern, self.axis ^ self.by_dots, self.right, dtype),
            _rows_of(self.mask, self.axis, None, dtype),
        )
        if places is not None:
            indptr = np.searchsorted(places, mask.indptr).astype(mask.indptr.dtype)
            mask = mask._replace(indptr=indptr, indices=mask.indices[places])
        outer, third = (mask, left) if self.by_dots else (left, mask)
        return Product(outer, right, third.indices.size / (third.indptr.size - 1)), third


def multiply_masked(a: _Operand, b: _Operand, mask: _Pattern, out: HostArray) -> None:
    """Each way's multiplications are known only once it is prepared, so ways are tried while that may pay."""
    ways = [_Way(axis, *pair, mask, dots) for axis, pair in enumerate([(a, b), (b, a)]) for dots in (False, True)]
    least = math.inf
    for way in sorted(ways, key=_Way.grouping_cost):
        if way.grouping_cost() >= least:
            break
        prepared = way.prepare(out.dtype)
        if prepared[0].terms < least:
            least, best, (product, third) = prepared[0].terms, way, prepared
    if least > (splitting := _SPLITTING_COST * (a.pattern.nnz + b.pattern.nnz + mask.nnz)):
        row_lengths = np.diff(a.pattern.groups(0).indptr)[mask.ids(0)]
        column_lengths = np.diff(b.pattern.groups(1).indptr)[mask.ids(1)]
        if splitting + np.minimum(row_lengths, column_lengths).sum() < least:
            # Each dot product runs along its shorter side, so a hub costs no more than its neighbours.
            _dots_at(_Way(0, a, b, mask, True), column_lengths <= row_lengths, out)
            _dots_at(_Way(1, b, a, mask, True), column_lengths > row_lengths, out)
            return
    order = mask.groups(best.axis).order
    values = out if order is None else empty(out.shape, out.dtype)
    product.masked(third, best.by_dots, values)
    if order is not None:
        out[order] = values


def _dots_at(way: _Way, is_chosen: HostArray, out: HostArray) -> None:
    """Fill in the chosen entries of the mask, by a way that takes dot products."""
    order = way.mask.groups(way.axis).order
    places = np.flatnonzero(is_chosen if order is None else is_chosen[order])
    product, left = way.prepare(out.dtype, places)
    product.masked(left, True, values := empty(places.shape, out.dtype))
    out[places if order is None else order[places]] = values
