"""Sparse times sparse under a mask: which of the ways to take it makes the fewest multiplications."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from sparseops._backends.cpu.runtime import empty
from sparseops._backends.cpu.spgemm import Product
from sparseops._backends.cpu.spgemm_rows import Rows, in_one_width, rows_of
from sparseops._backends.interface import CheckedPattern, SparseOperand
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import DType

_Operand: TypeAlias = SparseOperand[HostArray]
_Pattern: TypeAlias = CheckedPattern[HostArray]

# What it costs to regroup an entry of a matrix, in multiplications.
_GROUPING_COST = 6
# The same to split a mask between two ways, for each entry of the three matrices.
_SPLITTING_COST = 24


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

    def prepare(self, dtype: DType, places: HostArray | None = None) -> "tuple[Product[Rows], Rows]":
        """The product that has this way's multiplications, and the third matrix. `places` picks from the mask."""
        left, right, mask = in_one_width(
            rows_of(self.left.pattern, self.axis, self.left, dtype),
            rows_of(self.right.pattern, self.axis ^ self.by_dots, self.right, dtype),
            rows_of(self.mask, self.axis, None, dtype),
        )
        if places is not None:
            indptr = np.searchsorted(places, mask.indptr).astype(mask.indptr.dtype)
            mask = mask._replace(indptr=indptr, indices=mask.indices[places])
        outer, third = (mask, left) if self.by_dots else (left, mask)
        return Product(outer, right, third.indices.size / (third.indptr.size - 1)), third


def multiply_masked(a: _Operand, b: _Operand, mask: _Pattern, out: HostArray) -> None:
    """a @ b at a mask's entries. A way's cost is known only once it is prepared, so ways are tried while that pays."""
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
