"""Sparse times sparse: which way a product is taken, and the memory for its result."""

import math
import mmap
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from sparseops._backends.cpu import quota
from sparseops._backends.cpu.blocks import KEEPS_MEMORY
from sparseops._backends.cpu.runtime import empty
from sparseops._backends.cpu.spgemm import Product
from sparseops._backends.cpu.spgemm_masks import multiply_masked
from sparseops._backends.cpu.spgemm_rows import Rows, in_one_width, rows_of
from sparseops._backends.interface import CompressedRows, SparseOperand
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import INT32, INT64, DType

__all__ = ["multiply", "multiply_dense", "multiply_masked", "multiply_nonzeros", "select"]

_Operand: TypeAlias = SparseOperand[HostArray]
_Allocate: TypeAlias = Callable[[tuple[int], DType], HostArray]

_NO_LIMIT = 2**62
_WIDE_FROM = 2**31  # The size that needs 64-bit indices.
# A result that cannot exceed this is not compared with the machine's memory, which takes some system calls.
_SURELY_FITTING_BYTES = 1 << 30
# Room for this many entries is taken whether or not a threshold will leave them. More are counted first.
_UNCOUNTED_ENTRIES = 1 << 16
# Scratch for a draft: more saves more counting, until it leaves the cache. Far larger products are not drafted.
_DRAFT_BYTES = 12 << 20
_TERMS_PER_DRAFTED = 16
# Fewer terms are counted in the time that it takes to set up a draft.
_FEWEST_DRAFTED_TERMS = 1 << 11
# With more rows than this, the passes over empty ones cost more than leaving them out does.
_FEW_ROWS, _ROWS_PER_ENTRY = 1 << 12, 2
# A piece of a row has at least this many terms, and that many for each column, since it writes a row of its own.
_PIECE_TERMS, _PIECE_TERMS_PER_COLUMN = 1 << 13, 48
_PIECES_PER_ROW, _MOST_PIECES = 4, 128
# Pieces in half precision would be rounded twice, and a complex infinity does not survive a factor of 1.
_EXACTLY_ADDED = ("float32", "float64", "int64")
# What it costs to clear an item of a dense result, in multiplications.
_CLEARING_COST = 0.25
# Rows that are drawn to see whether a threshold lets in too much, and those of them that are ignored as flukes.
_SAMPLED_ROWS, _FLUKES = 64, 6

_spare_scratch: list[mmap.mmap] = []  # That of the last draft, for the next.


def _operands(a: _Operand, b: _Operand, dtype: DType) -> tuple[Rows, ...]:
    return in_one_width(rows_of(a.pattern, 0, a, dtype), rows_of(b.pattern, 0, b, dtype))


def _without_empty_rows(a: _Operand, b: _Operand, dtype: DType) -> "tuple[Product[Rows], HostArray | None]":
    """The product of the rows that have entries, if they are few, and how often each of its offsets then repeats."""
    left, right = _operands(a, b, dtype)
    if left.indptr.size <= _FEW_ROWS + _ROWS_PER_ENTRY * left.indices.size:
        return Product(left, right), None
    starts = np.r_[0, np.flatnonzero(left.indptr[1:] != left.indptr[:-1]) + 1]
    return Product(left._replace(indptr=left.indptr[starts]), right), np.diff(starts, append=left.indptr.size)


def _finished(result: CompressedRows[HostArray], repeats: HostArray | None, columns: int) -> CompressedRows[HostArray]:
    """The result with its empty rows again, and with 32-bit indices if only an operand needed more."""
    indptr, indices, values = result
    indptr = indptr if repeats is None else np.repeat(indptr, repeats)
    if indptr.dtype == INT32 or max(indptr.size - 1, columns, values.size) >= _WIDE_FROM:
        return CompressedRows(indptr, indices, values)
    return CompressedRows(indptr.astype(INT32), indices.astype(INT32), values)


def multiply(a: _Operand, b: _Operand, dtype: DType) -> CompressedRows[HostArray]:
    product, repeats = _without_empty_rows(a, b, dtype)
    return _finished(_whole(_by_pieces(product, dtype), dtype, False, empty), repeats, product.b.columns)


def multiply_nonzeros(a: _Operand, b: _Operand, dtype: DType) -> CompressedRows[HostArray]:
    """`multiply` as SciPy has it: without the entries that sum to zero, in arrays that own their memory."""
    product, repeats = _without_empty_rows(a, b, dtype)
    return _finished(_trimmed(_whole(_by_pieces(product, dtype), dtype, True, np.empty)), repeats, product.b.columns)


def _whole(product: "Product[Rows]", dtype: DType, drop_zeros: bool, allocate: _Allocate) -> CompressedRows[HostArray]:
    indptr = allocate(product.a.indptr.shape, product.a.indptr.dtype)
    room = _DRAFT_BYTES // (indptr.itemsize + dtype.itemsize)
    is_drafted = _FEWEST_DRAFTED_TERMS <= product.terms < min(_TERMS_PER_DRAFTED * room, _WIDE_FROM)
    scratch = _draft_scratch() if is_drafted else None
    if scratch is not None:
        values = np.frombuffer(scratch, dtype, room := room & -16)
        product.draft(drop_zeros, indptr, np.frombuffer(scratch, indptr.dtype, room, values.nbytes), values)
    _count(product, dtype, indptr)
    result = _room_for(product, indptr, dtype, allocate)
    product.multiply(drop_zeros, *result)
    if scratch is not None and KEEPS_MEMORY:
        _spare_scratch[:] = [scratch]
    return result


def _draft_scratch() -> mmap.mmap | None:
    """Memory that no other call has, or None if there is none. Fresh pages would cost what a draft saves."""
    with suppress(IndexError):
        return _spare_scratch.pop()
    with suppress(OSError):
        return mmap.mmap(-1, _DRAFT_BYTES, mmap.MAP_PRIVATE)
    return None


def _by_pieces(product: "Product[Rows]", dtype: DType) -> "Product[Rows]":
    """An equal product. A few long rows are multiplied now, in pieces that threads share, and it adds those up."""
    if product.terms < _PIECES_PER_ROW * _PIECE_TERMS:
        return product
    a, b = product.a, product.b
    count = min(int(product.terms) // (_PIECE_TERMS_PER_COLUMN * b.columns + _PIECE_TERMS), _MOST_PIECES)
    if count < _PIECES_PER_ROW * (a.indptr.size - 1) or dtype.name not in _EXACTLY_ADDED:
        return product
    starts = np.union1d(a.indptr, np.arange(count) * a.indices.size // count).astype(a.indptr.dtype)
    pieces = _whole(Product(a._replace(indptr=starts), b), dtype, False, empty)
    owners = np.searchsorted(starts, a.indptr).astype(starts.dtype), np.arange(starts.size - 1, dtype=starts.dtype)
    left, right = in_one_width(Rows(*owners, None, starts.size - 1), Rows(*pieces, b.columns))
    return Product(left, right)


def select(
    a: _Operand, b: _Operand, dtype: DType, k: int, threshold: float | None, by_column: bool
) -> CompressedRows[HostArray]:
    (product, repeats), bar = _without_empty_rows(a, b, dtype), _as_item(threshold, dtype)
    product = _by_pieces(product, dtype)
    if bar is not None:
        _refuse_hopeless(product, dtype, k, bar)
    _count(product, dtype, indptr := np.empty_like(product.a.indptr), min(k, _NO_LIMIT), may_shrink=bar is not None)
    if bar is not None and product.size > max(_UNCOUNTED_ENTRIES, a.pattern.nnz):
        product.select(bar, by_column, indptr, None, None)
    result = _room_for(product, indptr, dtype, np.empty)
    product.select(bar, by_column, *result)
    return _finished(_trimmed(result), repeats, product.b.columns)


def _refuse_hopeless(product: "Product[Rows]", dtype: DType, k: int, bar: HostArray) -> None:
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
    """A threshold as one item of the dtype, or None if every entry is above it."""
    if threshold is None:
        return None
    if dtype == INT64:
        return None if threshold < -(2**63) else np.array(math.floor(min(threshold, 2**63 - 1)), dtype)
    with np.errstate(over="ignore"):
        return np.array(float(threshold), dtype)


def _count(
    product: "Product[Rows]", dtype: DType, indptr: HostArray, row_limit: int = _NO_LIMIT, may_shrink: bool = False
) -> None:
    """Note the room that each row needs in `indptr`. Counting stops once the result cannot fit in memory."""
    limit = _NO_LIMIT if may_shrink else _most_entries(product, dtype)
    product.count(row_limit, limit, indptr)
    if product.size > limit:
        raise _too_large(product, product.size, dtype, "about ")


def _most_entries(product: "Product[Rows]", dtype: DType) -> int:
    entry_bytes = product.a.indptr.itemsize + dtype.itemsize
    return _available_bytes(product.terms * entry_bytes) // entry_bytes


def _available_bytes(needed: float) -> int:
    return _NO_LIMIT if needed <= _SURELY_FITTING_BYTES else quota.memory_limit()


def _room_for(
    product: "Product[Rows]", indptr: HostArray, dtype: DType, allocate: _Allocate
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


def _result_bytes(product: "Product[Rows]", size: int, dtype: DType) -> int:
    return size * (dtype.itemsize + (INT64 if size >= _WIDE_FROM else product.a.indptr).itemsize)


def _too_large(product: "Product[Rows]", size: int, dtype: DType, about: str = "") -> MemoryError:
    return MemoryError(
        f"the result would have {about}{size} entries and take {_result_bytes(product, size, dtype) / 2**30:.1f} "
        "GiB, which is more memory than there is. masked_matmul and matmul_topk compute only part of a product."
    )


def _trimmed(result: CompressedRows[HostArray]) -> CompressedRows[HostArray]:
    """Give back the room of the entries that were dropped."""
    for array in (result.indices, result.values):
        array.resize(result.indptr[-1], refcheck=False)
    return result


def multiply_dense(a: _Operand, b: _Operand, out: HostArray) -> None:
    left, right = _operands(a, b, out.dtype)
    Product(left, right, _CLEARING_COST * out.shape[1]).dense(out)
