"""Launches of the kernels in src_cuda/products."""

import numpy as np

from sparseops._adapters.cuda.gpuarray import GPU_ARRAYS
from sparseops._backends.cuda.launch import (
    STEP,
    VECTOR_BYTES,
    WARP,
    Field,
    Prepacked,
    divisor,
    indices,
    launch,
    launch_steps,
    nest,
    pack_size,
    prepack,
    variant,
)
from sparseops._backends.cuda.launch_plans import LaunchPlans
from sparseops._backends.cuda.memory import once
from sparseops._backends.cuda.pattern import rows_ended
from sparseops._backends.cuda.rows import log2_columns_for, plans_of, reduce_packs
from sparseops._backends.interface import CheckedPattern, Epilogue, Features, Plans, RowGroups, SparseOperand
from sparseops._core.broadcast import LoopNest, stretched_strides
from sparseops._core.dtypes import DType, accumulator
from sparseops._cuda.array import DeviceArray
from sparseops._cuda.runtime import BLOCK

# The items in a block's tile, as in src_cuda/products/mv.cu.
MV_TILE = 7 * BLOCK
# The lanes of a dot product read this many adjacent bytes, a cache line. More lanes need more shuffles.
DOT_BYTES = 128
# A longer dot product gets more lanes, so that each makes about this many loads from a row.
DOT_LOADS = 4

_NO_EPILOGUE = bytes(4 * 8 + 2 * VECTOR_BYTES)
_ONE_POSITION = LoopNest((1,), ((0,), (0,)))


class ValuePlans(Plans):
    """What a GPU keeps with a matrix's values."""

    def __init__(self) -> None:
        super().__init__()
        self.launch_plans: LaunchPlans = {}  # The fast path's.
        # Constant values in the order of the rows, by whether the matrix is transposed and the product's dtype.
        self.by_row: dict[tuple[bool, DType], DeviceArray | None] = {}


def _mv(
    groups: RowGroups[DeviceArray], values: DeviceArray | None, x: DeviceArray, out: DeviceArray, epilogue: Field
) -> None:
    if (plans := plans_of(groups)).tiles is None:
        plans.tiles = once(groups.indptr, _plan_tiles, groups)
    tiles, matrix = plans.tiles
    # This is small and never leaves the default stream, so the pool is quicker than the caller's library.
    parts = GPU_ARRAYS.allocate(out.memory.gpu, (tiles, 2), accumulator(out.dtype))
    steps = [(variant("mv", out.dtype), tiles * BLOCK, b"")]
    if tiles > 1:
        steps.append((variant("mv_join", out.dtype), (tiles - 1) * WARP, b""))
    launch_steps("mv", steps, matrix, values, x, x.strides[0], out, parts, epilogue)


def _plan_tiles(groups: RowGroups[DeviceArray]) -> tuple[int, Prepacked]:
    items = groups.indptr.size - 1 + groups.indices.size
    tiles = -(-items // MV_TILE)
    tile_rows = rows_ended(groups.indptr, tiles + 1, MV_TILE, ends_are_items=True)
    return tiles, prepack(indices(groups.indptr), indices(groups.indices), tile_rows, tiles, items)


def _values_by_row(a: SparseOperand[DeviceArray], dtype: DType) -> DeviceArray | None:
    order, key = a.pattern.groups(0).order, (a.pattern.transposed, dtype)
    if a.values is None or a.plans is None or not a.is_constant:
        return a.values_as(dtype, order)
    plans: ValuePlans = a.plans
    if key not in plans.by_row:
        plans.by_row[key] = once(a.values, a.values_as, dtype, order)
    return plans.by_row[key]


def matmul(
    a: SparseOperand[DeviceArray], x: DeviceArray, out: DeviceArray, epilogue: Epilogue[DeviceArray] | None = None
) -> None:
    if x.ndim == 1 and a.pattern.plans is None:  # Narrowing the indices costs more than one pass over them saves.
        a.pattern.keep_index_width()
    finish = _NO_EPILOGUE if epilogue is None else _epilogue(epilogue, out)
    multiply_groups(a.pattern.groups(0), _values_by_row(a, out.dtype), x, out, finish)


def _epilogue(epilogue: Epilogue[DeviceArray], out: DeviceArray) -> Field:
    """The fields of the kernels' `Epilogue` struct."""
    alpha, beta, addend = epilogue
    strides = () if addend is None else stretched_strides(addend.shape, addend.strides, out.ndim)
    steps = tuple(each // out.itemsize for each in (*strides, 0, 0)[:2])
    return True, addend, steps, np.array([alpha, beta], accumulator(out.dtype)).tobytes().ljust(2 * VECTOR_BYTES, b"\0")


def multiply_groups(
    groups: RowGroups[DeviceArray],
    values: DeviceArray | None,
    x: DeviceArray,
    out: DeviceArray,
    epilogue: Field = _NO_EPILOGUE,
) -> None:
    if x.ndim == 1:
        _mv(groups, values, x, out, epilogue)
        return
    if x.ndim == 2:
        x, out = x.reshape((1, *x.shape)), out.reshape((1, *out.shape))
    batch, _, width = out.shape
    if batch == width == 1:
        _mv(groups, values, x.strided(x.shape[1:2], x.strides[1:2]), out, epilogue)
        return
    pack = pack_size(x, out)
    dense = x, x.strides[0] // x.itemsize, x.strides[1] // x.itemsize, batch, divisor(width // pack)
    state_bytes = pack * accumulator(out.dtype).itemsize
    fields = indices(groups.indices), values, *dense, out, epilogue
    reduce_packs("matmul", variant("matmul", out.dtype, pack), groups, batch * width // pack, state_bytes, *fields)


def masked_matmul(mask: CheckedPattern[DeviceArray], x: DeviceArray, y: DeviceArray, out: DeviceArray) -> None:
    dot(x, mask.ids(0), y, mask.ids(1), Features(_ONE_POSITION, x.shape[1]), out)


def matmul_takes_transposes(a: SparseOperand[DeviceArray], out: DeviceArray) -> bool:
    return False


def matmul_folds_vectors(a: SparseOperand[DeviceArray], dtype: DType) -> bool:
    return False


def masked_matmul_takes_transposes(mask: CheckedPattern[DeviceArray], depth: int, dtype: DType) -> bool:
    return False


def operand(array: DeviceArray | None, ids: DeviceArray | None, is_splat: bool = False) -> Field:
    """The fields of the kernels' `Operand` struct."""
    return *indices(ids), array, 0 if array is None else array.strides[0] // array.itemsize, is_splat


def dot(
    x: DeviceArray,
    x_ids: DeviceArray | None,
    y: DeviceArray,
    y_ids: DeviceArray | None,
    how: Features,
    out: DeviceArray,
) -> None:
    """out[e] = the dot products of x[x_ids[e]] and y[y_ids[e]], over runs of `how.depth` items."""
    pack = pack_size(x, y) if how.depth * out.itemsize % VECTOR_BYTES == 0 else 1
    packs = how.depth // pack
    lanes = max(min(packs, DOT_BYTES // (pack * out.itemsize)), packs // DOT_LOADS)
    log2_group = log2_columns_for(lanes)
    nnz, positions = out.shape[0], out.size // out.shape[0]
    places = divisor(positions), nest(how.nest.sizes, *how.nest.strides)
    fields = operand(x, x_ids), operand(y, y_ids), out, nnz, how.depth, log2_group, places
    launch("masked_matmul", variant("dot", out.dtype, pack), -(-nnz // STEP) * positions << log2_group, fields)
