"""The products: which kernel runs one, and what is kept for the next."""

from typing import NamedTuple

import numpy as np

from sparseops._backends.cpu.fast_path import DotsReplay, ProductReplay, Replay, Replays
from sparseops._backends.cpu.pattern import expand, first_decrease, take
from sparseops._backends.cpu.products import Gather, dots, scatter
from sparseops._backends.cpu.runtime import empty
from sparseops._backends.cpu.tiles import Tiles, Tiling
from sparseops._backends.interface import CheckedPattern, Epilogue, Plans, SparseOperand
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import INT32, INT64, DType, native

# Fewer entries than this touch so few dense rows that their order hardly matters.
_WORTH_SORTING = 1 << 15
# How many pairs of neighbouring entries are compared, to tell whether a mask's indices come in runs.
_RUN_SAMPLES = 256
# With fewer entries, a product is over too soon for a choice of kernels to matter.
_WORTH_TILING = 1 << 10
# Coordinates with fewer entries a row would get no tiles, so they are not grouped to find that out.
_WORTH_GROUPING = 32
# A stack of vectors is multiplied several at a time, side by side in a thread's scratch. Of longer vectors, too few
# would fit there to fill a register.
_FOLDED_VECTOR_BYTES = 48 << 10


class _Samples(NamedTuple):
    """A mask's entries, in the order in which their dot products are taken."""

    rows: HostArray
    columns: HostArray
    places: HostArray | None  # Where each entry is in this order; None if it is the entry order.


class ValuePlans(Plans):
    """What the CPU keeps with a matrix's values."""

    def __init__(self) -> None:
        Plans.__init__(self)  # Quicker than `super()`, and each `with_data` comes here.
        self.replays: dict[object, Replays] = {}  # The fast path's, by operation.
        # Constant values in the order of the rows, by whether the matrix is transposed and the product's dtype.
        self.gathers: dict[tuple[bool, DType], Gather] = {}


class ProductPlans(ValuePlans):
    """What the products keep with a pattern."""

    def __init__(self) -> None:
        ValuePlans.__init__(self)
        self.tilings: dict[int, Tiling | None] = {}  # By the axis of the entries as they are stored.
        # `samples` and `ordered_axes` are keyed by whether the pattern is transposed.
        self.samples: dict[bool, _Samples] = {}
        self.ordered_axes: dict[bool, int | None] = {}


def matmul(
    a: SparseOperand[HostArray], x: HostArray, out: HostArray, epilogue: Epilogue[HostArray] | None = None
) -> Replay | None:
    pattern, value_dtype = a.pattern, out.dtype
    if value_dtype == INT64 and a.values is not None and not a.is_constant and x.strides == (x.itemsize,):
        value_dtype = native(a.values.dtype)  # These kernels widen integers as they go.
    if pattern.plans is None:
        if x.ndim == 1:  # Narrowing the indices costs more than one pass over them saves.
            pattern.keep_index_width()
        if x.ndim <= 2 and pattern.compressed_axis != 0:  # For a single product, this beats grouping the entries.
            by_column = pattern.compressed_axis == 1
            sources = pattern.groups(1).indptr if by_column else pattern.ids(1)
            scatter(pattern.ids(0), sources, by_column, a.values_as(value_dtype), x, out, epilogue)
            return None
    gather, lasts = _gather_for(a, out.dtype, value_dtype)
    gather.run(x, out, epilogue)
    return ProductReplay(gather, x) if lasts and epilogue is None else None


def _gather_for(a: SparseOperand[HostArray], dtype: DType, value_dtype: DType) -> tuple[Gather, bool]:
    """`a` as the gather kernel reads it, and whether later calls may reuse that form.

    They may not if it holds a copy of values that can change.
    """
    plans: ValuePlans | None = a.plans
    pattern, key = a.pattern, (a.pattern.transposed, dtype)
    if plans is not None and key in plans.gathers:
        return plans.gathers[key], True
    rows = pattern.groups(0)
    values = a.values_as(value_dtype, rows.order)
    gather = Gather(rows.indptr, rows.indices, pattern.shape[1], values, dtype, a.is_constant)
    gather.tiling = None if values is None else tiling_of(pattern, 0)
    if plans is not None and a.is_constant:
        plans.gathers[key] = gather
    return gather, plans is not None and (a.is_constant or values is a.values)


def tiling_of(pattern: CheckedPattern[HostArray], axis: int, min_entries: int = _WORTH_TILING) -> Tiling | None:
    """The tiling of a pattern's entries grouped by `axis`, or None if the pattern is not worth preparing."""
    plans: ProductPlans | None = pattern.plans
    if plans is None or pattern.nnz < min_entries:
        return None
    if (key := axis ^ pattern.transposed) not in plans.tilings:
        groups = pattern.groups(axis)
        plans.tilings[key] = Tiling(groups, pattern.shape[1 - axis]) if groups.indices.dtype == INT32 else None
    return plans.tilings[key]


def matmul_takes_transposes(a: SparseOperand[HostArray], out: HostArray) -> bool:
    tiling = None if a.values is None else tiling_of(a.pattern, 0)
    return tiling is not None and tiling.for_matmul(out) is not None


def matmul_folds_vectors(a: SparseOperand[HostArray], dtype: DType) -> bool:
    return a.pattern.shape[1] * dtype.itemsize <= _FOLDED_VECTOR_BYTES


def masked_matmul(mask: CheckedPattern[HostArray], x: HostArray, y: HostArray, out: HostArray) -> Replay | None:
    if (tiles := _mask_tiles(mask, x.shape[1], out.dtype)) is not None:
        tiles.masked_matmul(*((y, x) if _tiled_axis(mask) else (x, y)), out)
        return None
    rows, columns, places = _samples_of(mask)
    values = out if places is None else empty(out.shape, out.dtype)
    dots(x, rows, y, columns, values)
    if places is None:
        return DotsReplay(x, rows, y, columns)
    take(values, places, out)
    return None


def _samples_of(mask: CheckedPattern[HostArray]) -> _Samples:
    plans: ProductPlans | None = mask.plans
    if plans is not None and mask.transposed in plans.samples:
        return plans.samples[mask.transposed]
    samples = _sorted(mask) if _is_shuffled(mask) else _Samples(mask.ids(0), mask.ids(1), None)
    if plans is not None:
        plans.samples[mask.transposed] = samples
    return samples


def masked_matmul_takes_transposes(mask: CheckedPattern[HostArray], depth: int, dtype: DType) -> bool:
    return _mask_tiles(mask, depth, dtype) is not None


def _mask_tiles(mask: CheckedPattern[HostArray], depth: int, dtype: DType) -> Tiles | None:
    axis = _tiled_axis(mask)
    tiling = None if axis is None else tiling_of(mask, axis)
    return None if tiling is None else tiling.for_masked_matmul(depth, dtype)


def _tiled_axis(mask: CheckedPattern[HostArray]) -> int | None:
    """An axis by which the mask's entries are sorted, or None. Tiles write their results row by row, so need one."""
    plans: ProductPlans | None = mask.plans
    if mask.compressed_axis is not None or plans is None:
        return mask.compressed_axis
    if mask.transposed not in plans.ordered_axes:
        long = (axis for axis in (0, 1) if mask.nnz >= _WORTH_GROUPING * mask.shape[axis])
        plans.ordered_axes[mask.transposed] = next((axis for axis in long if first_decrease(mask.ids(axis)) < 0), None)
    return plans.ordered_axes[mask.transposed]


def _is_shuffled(mask: CheckedPattern[HostArray]) -> bool:
    """Whether a mask's coordinates are in no order, and numerous enough to be worth sorting.

    Shuffled entries miss the cache in both operands. Sorted by row, they cost only a shuffle of the results.
    """
    if mask.compressed_axis is not None or mask.plans is None or mask.nnz < _WORTH_SORTING:
        return False
    step, both = mask.nnz // _RUN_SAMPLES, (mask.ids(0), mask.ids(1))
    in_runs = max(np.mean(ids[:-1:step] == ids[1::step]) for ids in both)
    return mask.nnz > 2 * mask.shape[0] and in_runs < 0.25 and all(first_decrease(ids) >= 0 for ids in both)


def _sorted(mask: CheckedPattern[HostArray]) -> _Samples:
    groups = mask.groups(0)
    rows, places = np.empty_like(groups.indices), np.empty_like(groups.indices)
    expand(groups.indptr, rows)
    places[groups.order] = np.arange(mask.nnz, dtype=places.dtype)
    return _Samples(rows, groups.indices, places)
