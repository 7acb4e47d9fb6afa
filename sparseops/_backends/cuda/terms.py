"""The terms of a product of two sparse matrices, sorted and summed a chunk of rows at a time."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparseops._backends.cuda.launch import Field, indices, launch
from sparseops._backends.cuda.memory import from_host, to_host
from sparseops._backends.cuda.pattern import rows_ended, sort, taken
from sparseops._backends.cuda.products import multiply_groups
from sparseops._backends.cuda.scan import prefix_sums, run_starts
from sparseops._backends.interface import RowGroups, SparseOperand
from sparseops._core.dtypes import DType, index_dtype
from sparseops._cuda.array import DeviceArray, empty
from sparseops._cuda.driver import pycuda
from sparseops._cuda.runtime import Gpu

# A term takes up to about 64 bytes of scratch. Longer chunks need more of it, and make the host wait less often.
MOST_TERMS = 1 << 24
DEVICE_BYTES_PER_TERM = 1024


class Chunk(NamedTuple):
    """A run of whole rows, and the range of the items in them: terms of a product, or probes of dot products."""

    first_row: int
    end_row: int
    first_item: int
    items: int


@cache
def device_bytes(gpu: Gpu) -> int:
    """A device's total memory.

    Going by the free memory would let other programs change the chunks, and so a result's bits.
    """
    with gpu:
        return int(pycuda().mem_get_info()[1])


def terms_in_a_chunk(gpu: Gpu) -> int:
    return min(MOST_TERMS, device_bytes(gpu) // DEVICE_BYTES_PER_TERM)


def chunks_of(indptr: DeviceArray, items: int, most_items: int, most_rows: int) -> list[Chunk]:
    """Chunks that cover all rows. Apart from its first row, each has at most `most_items` items."""
    rows = indptr.size - 1
    if items <= most_items and rows <= most_rows:
        return [Chunk(0, rows, 0, items)]
    by_items = to_host(rows_ended(indptr, items // most_items + 1, most_items))
    cuts = np.union1d(by_items, np.append(np.arange(0, rows, min(most_rows, rows)), rows))
    places = zip(cuts.tolist(), to_host(taken(indptr, from_host(cuts, indptr.device))).tolist(), strict=True)
    return [Chunk(row, end_row, item, end_item - item) for (row, item), (end_row, end_item) in pairwise(places)]


class Sums(NamedTuple):
    """A chunk's entries of the product."""

    keys: DeviceArray  # Rising: their places in the chunk's rows, as if those were dense.
    values: DeviceArray | None


class Terms:
    """The terms a[i, k] * b[k, j] of a @ b, in the order of a's rows. Counting them waits for the device."""

    def __init__(self, a: SparseOperand[DeviceArray], b: SparseOperand[DeviceArray], dtype: DType) -> None:
        self._a, self._b, self._dtype, self.width = a.pattern.groups(0), b.pattern.groups(0), dtype, b.pattern.shape[1]
        counts = empty((a.pattern.nnz,), self._b.indptr.dtype, self._a.indptr)
        if counts.size:
            fields = indices(self._a.indices), indices(self._b.indptr), indices(counts), counts.size
            launch("spgemm", "count_terms", counts.size, fields)
        self._starts = prefix_sums(counts)
        self.indptr, self.count = taken(self._starts, self._a.indptr), int(to_host(self._starts[-1]))
        self._values = a.values_as(dtype, self._a.order), b.values_as(dtype, self._b.order)

    def chunks(self) -> list[Chunk]:
        most_rows = (2**63 - 1) // max(self.width, 1)  # So that the keys fit.
        return chunks_of(self.indptr, self.count, terms_in_a_chunk(self.indptr.memory.gpu), most_rows)

    def fields_of(self, chunk: Chunk) -> Field:
        """The fields of the kernels' `Chunk` struct."""
        return chunk.first_row, chunk.end_row, self.width

    def sums(self, chunk: Chunk, *, with_values: bool = True) -> Sums:
        """Sum a chunk's terms into entries.

        The terms of one entry are added in the order of a's entries, then of b's.
        """
        like, count, places = self.indptr, chunk.items, (chunk.end_row - chunk.first_row) * self.width
        keys = empty((count,), index_dtype(places), like)
        if count == 0:
            return Sums(keys, empty((0,), self._dtype, like))
        dtype = index_dtype(count, self._a.indices.size, self._b.indices.size)
        left, right = (empty((count,), dtype, like) if with_values else None for _ in range(2))
        arrays = self._a.indptr, self._a.indices, self._b.indptr, self._b.indices, self._starts, keys, left, right
        launch("spgemm", "expand_terms", count, self.fields_of(chunk), chunk.first_item, count, *map(indices, arrays))
        keys, order = sort(keys, places, dtype)
        indptr = run_starts(keys, None, dtype)
        keys = taken(keys, indptr[:-1])
        if left is None or right is None:
            return Sums(keys, None)
        return Sums(keys, self._summed(indptr, taken(left, order), taken(right, order)))

    def _summed(self, indptr: DeviceArray, left: DeviceArray, right: DeviceArray) -> DeviceArray:
        """Sum each run of sorted terms, as the product of a matrix of a's values with the vector of b's."""
        (factors, vector), out = self._values, empty((indptr.size - 1,), self._dtype, indptr)
        if vector is None:
            vector = from_host(np.ones(1, self._dtype), out.device).strided((self._b.indices.size,), (0,))
        multiply_groups(RowGroups(indptr, right, None), None if factors is None else taken(factors, left), vector, out)
        return out
