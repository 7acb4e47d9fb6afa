"""Sparse times sparse on a GPU: choosing the method, and writing its sums to a sparse, dense or masked result."""

from typing import TypeAlias

import numpy as np

from sparseops._backends.cuda.launch import Field, indices, launch, variant
from sparseops._backends.cuda.memory import copy, fill, to_host
from sparseops._backends.cuda.pattern import bare_rows, count_below, indptr_of, rows_ended, sorted_entries, unravel
from sparseops._backends.cuda.rows import LOG2_LONGEST_CHUNK, reduce_packs
from sparseops._backends.cuda.scan import prefix_sums
from sparseops._backends.cuda.terms import Chunk, Sums, Terms, chunks_of, device_bytes, terms_in_a_chunk
from sparseops._backends.interface import CheckedPattern, CompressedRows, SparseOperand
from sparseops._core.dtypes import DType, accumulator, index_dtype
from sparseops._cuda.array import DeviceArray, empty

_Operand: TypeAlias = SparseOperand[DeviceArray]
_Pattern: TypeAlias = CheckedPattern[DeviceArray]

# While a result is being counted, this share of the device may hold its first chunks. The rest are sorted twice.
KEPT_SHARE = 1 / 8
# Rows that are counted to tell quickly that a result is far too large. Each one halves the chance of a false alarm.
SAMPLED_ROWS = 16
# A term that is sorted moves about this many times the bytes of a probe. It is an estimate, not a measurement.
PROBES_PER_TERM = 8


def multiply(a: _Operand, b: _Operand, dtype: DType) -> CompressedRows[DeviceArray]:
    terms, rows = Terms(a, b, dtype), a.pattern.shape[0]
    _require_estimate_fits(terms, dtype)
    chunks, kept, size = terms.chunks(), {}, 0
    most_kept = KEPT_SHARE * device_bytes(terms.indptr.memory.gpu) / (8 + dtype.itemsize)
    for chunk in chunks:
        sums = terms.sums(chunk, with_values=size < most_kept)
        size += sums.keys.size
        if sums.values is not None:
            kept[chunk] = sums
    width = index_dtype(rows, terms.width, size)
    try:
        lengths = (rows + 1, width), (size, width), (size, dtype)
        result, done = CompressedRows(*(empty((length,), kind, terms.indptr) for length, kind in lengths)), 0
    except MemoryError:
        raise _too_large(size, dtype) from None
    for chunk in chunks:
        keys, values = kept.pop(chunk) if chunk in kept else terms.sums(chunk)
        assert values is not None
        count_below(keys, result.indptr[chunk.first_row : chunk.end_row + 1], step=terms.width, base=done)
        unravel(keys, terms.width, None, result.indices[done:])
        copy(values, result.values[done : done + keys.size])
        done += keys.size
    return result


def _require_estimate_fits(terms: Terms, dtype: DType) -> None:
    """Raise a MemoryError if the result would fill the device twice.

    The estimate lets all terms merge as well as those of the best sampled row.
    """
    most = 2 * device_bytes(terms.indptr.memory.gpu) // (4 + dtype.itemsize)
    if terms.count <= most:
        return
    shares = []
    for row in set(to_host(rows_ended(terms.indptr, SAMPLED_ROWS, terms.count // SAMPLED_ROWS)).tolist()):
        first, end = to_host(terms.indptr[row : row + 2]).tolist()
        shares.append(terms.sums(Chunk(row, row + 1, first, end - first), with_values=False).keys.size / (end - first))
        if shares[-1] * terms.count <= most:
            return
    raise _too_large(round(np.mean(shares) * terms.count), dtype, "about ")


def _too_large(size: int, dtype: DType, about: str = "") -> MemoryError:
    gigabytes = size * (index_dtype(size).itemsize + dtype.itemsize) / 2**30
    return MemoryError(
        f"the result would have {about}{size} entries and take {gigabytes:.1f} GiB, which is more than the GPU has "
        "free. masked_matmul computes only part of a product."
    )


def _deliver(kernel: str, threads: int, chunk: Field, sums: Sums, out: DeviceArray, *mask: DeviceArray | None) -> None:
    fields = chunk, indices(sums.keys), sums.values, sums.keys.size, out.itemsize, out
    launch("spgemm", kernel, threads, fields, *map(indices, mask))


def multiply_dense(a: _Operand, b: _Operand, out: DeviceArray) -> None:
    terms = Terms(a, b, out.dtype)
    fill(out, 0)
    for chunk in terms.chunks():
        if (sums := terms.sums(chunk)).keys.size:
            _deliver("deliver_dense", sums.keys.size, terms.fields_of(chunk), sums, out, None, None, None)


def multiply_masked(a: _Operand, b: _Operand, mask: _Pattern, out: DeviceArray) -> None:
    """The product at a mask's entries: by dot products, unless the whole product would be quicker."""
    dots = _Dots(a, b, mask, out.dtype)
    if dots.probes > PROBES_PER_TERM * (a.pattern.nnz + b.pattern.nnz + sum(a.pattern.shape)):
        terms = Terms(a, b, out.dtype)
        if dots.probes > PROBES_PER_TERM * terms.count:
            rows = mask.groups(0)
            for chunk in terms.chunks():
                fields = terms.fields_of(chunk), terms.sums(chunk), out
                _deliver("deliver_masked", mask.nnz, *fields, rows.indptr, rows.indices, rows.order)
            return
    dots.write(out)


class _Dots:
    """The launch side of src_cuda/spgemm/dots.cuh. Counting the probes waits for the device."""

    def __init__(self, a: _Operand, b: _Operand, mask: _Pattern, dtype: DType) -> None:
        self._sides = _lines(a, 0, mask, dtype), _lines(b, 1, mask, dtype)
        self._counts = empty((mask.nnz,), index_dtype(a.pattern.nnz), mask.ids(0))
        launch("spgemm", "count_probes", mask.nnz, self._sides, indices(self._counts), mask.nnz)
        self._indptr = prefix_sums(self._counts)
        self.probes = int(to_host(self._indptr[-1]))

    def write(self, out: DeviceArray) -> None:
        kernel, state_bytes = variant("sparse_dots", out.dtype), accumulator(out.dtype).itemsize
        most_probes = terms_in_a_chunk(out.memory.gpu) << LOG2_LONGEST_CHUNK  # Only the cuts in them take scratch.
        for first, end, earlier, probes in chunks_of(self._indptr, self.probes, most_probes, out.size):
            indptr = prefix_sums(self._counts[first:end]) if earlier else self._indptr[first : end + 1]
            reduce_packs("spgemm", kernel, bare_rows(indptr, probes), 1, state_bytes, self._sides, first, out)


def _lines(matrix: _Operand, axis: int, mask: _Pattern, dtype: DType) -> Field:
    """The fields of the kernels' `Lines` struct: a matrix's sorted rows, or for `axis` 1 its columns."""
    pattern, indptr = matrix.pattern, None
    entries = sorted_entries(pattern, axis)
    if pattern.compressed_axis == axis:
        indptr = pattern.groups(axis).indptr
    elif pattern.shape[axis] <= pattern.nnz + mask.nnz:
        indptr = indptr_of(entries.major, pattern.shape[axis], entries.major.dtype)
    return *map(indices, (mask.ids(axis), indptr, *entries)), pattern.nnz, matrix.values_as(dtype)


def select(
    a: _Operand, b: _Operand, dtype: DType, k: int, threshold: float | None, by_column: bool
) -> CompressedRows[DeviceArray]:
    raise ValueError("matmul_topk runs on the CPU only, but a and b are on a GPU. Move them with matrix.to('cpu').")
