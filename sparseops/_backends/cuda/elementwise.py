"""Launches of the kernels in src_cuda/elementwise, which work in one dtype and write a contiguous result."""

import struct
from enum import IntEnum
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from sparseops._backends.cuda.launch import VECTOR_BYTES, Field, launch, nest, variant
from sparseops._backends.cuda.memory import SHORTEST_TILED_SIDE, copy
from sparseops._backends.cuda.verdicts import new_verdict, read_verdict
from sparseops._backends.interface import ELEMENTWISE, Elementwise
from sparseops._core.broadcast import LoopNest, Shape, contiguous_strides, merge_loops, stretched_strides
from sparseops._core.dtypes import DType, native
from sparseops._cuda.array import DeviceArray, empty

# The packs for each thread, as in src_cuda/elementwise/elementwise.cu.
PACKS = 2

Operand: TypeAlias = DeviceArray | NDArray[Any]  # The latter is a scalar.


class Access(IntEnum):
    """How the kernel reads an operand, as in src_cuda/elementwise/elementwise.cu."""

    IMMEDIATE, FLAT, PACKED, REPEATED, SCATTERED = range(5)


_UNREAD = Access.IMMEDIATE, None, bytes(VECTOR_BYTES)


class _Plan(NamedTuple):
    staged: tuple[bool, ...]  # Whether x, y and out each go through a contiguous copy in the result's dtype.
    accesses: tuple[Access, ...]
    threads: int
    fields: bytes  # The kernel's arguments from `operation` on.


def elementwise(call: Elementwise, x: Operand, y: Operand, out: DeviceArray, keep_out: bool) -> bool:
    dtype = native(out.dtype)
    may_fail = call.operation in ("remainder", "floor_divide") and dtype.kind in "iu"
    if may_fail and not isinstance(y, DeviceArray) and y == 0:
        return True
    plan = _plan(call, _misalignment(x), _misalignment(y), _misalignment(out))
    sizes, strides = call.nest
    sources = [_source(*each, sizes, dtype) for each in zip((x, y), plan.accesses, plan.staged, strides, strict=False)]
    result = empty(sizes, dtype, out) if plan.staged[2] else out
    kernel = variant("elementwise", dtype)
    verdict = new_verdict(out) if may_fail and isinstance(y, DeviceArray) else None
    if verdict is not None and keep_out and result is out:
        # The kernel looks for a zero as it goes. To spare `out`, a pass that only reads y comes first.
        launch("elementwise", kernel, plan.threads, _UNREAD, sources[1], None, verdict, plan.fields)
        if read_verdict(verdict) == 0:
            return True
        verdict = None
    launch("elementwise", kernel, plan.threads, *sources, result, verdict, plan.fields)
    if verdict is not None and read_verdict(verdict) == 0:
        return True
    if result is not out:
        copy(result, out.strided(sizes, strides[2]))
    return False


def _misalignment(operand: Operand) -> int | None:
    """An array's address modulo the vector size, which is all of it that a plan depends on. None for a scalar."""
    return operand.pointer % VECTOR_BYTES if isinstance(operand, DeviceArray) else None


def _own_sizes(sizes: Shape, strides: Shape) -> Shape:
    """The loops' sizes without an operand's broadcasts."""
    return tuple(size if stride else 1 for size, stride in zip(sizes, strides, strict=True))


def _source(operand: Operand, access: Access, staged: bool, strides: Shape, sizes: Shape, dtype: DType) -> Field:
    """The fields of the kernel's `Source` struct. A `staged` operand is first copied, contiguous and in `dtype`."""
    if not isinstance(operand, DeviceArray):
        return access, None, operand.astype(dtype).tobytes().ljust(VECTOR_BYTES, b"\0")
    if staged:
        own = operand.strided(_own_sizes(sizes, strides), strides)
        operand = empty(own.shape, dtype, own)
        copy(own, operand)
    return access, operand, bytes(VECTOR_BYTES)


@lru_cache(maxsize=1024)
def _plan(call: Elementwise, *offsets: int | None) -> _Plan:
    dtype, size = native(call.dtypes[2]), prod(call.nest.sizes)
    width, pack = dtype.itemsize, VECTOR_BYTES // dtype.itemsize
    staged, steps = [], []
    for operand, (offset, own, strides) in enumerate(zip(offsets, call.dtypes, call.nest.strides, strict=True)):
        fits = own == dtype and not any(place % width for place in (offset or 0, *strides))
        if operand == 2:
            fits &= size == 1 or strides == contiguous_strides(call.nest.sizes, width)
        else:
            fits &= not _is_transposed(call.nest.sizes, strides, width)
        staged.append(offset is not None and not fits)
        shape = _own_sizes(call.nest.sizes, strides)
        kept = tuple(stride // width for stride in strides)
        steps.append(stretched_strides(shape, contiguous_strides(shape), len(shape)) if staged[-1] else kept)
    offsets = tuple(0 if copied else offset for copied, offset in zip(staged, offsets, strict=True))
    loops = merge_loops(call.nest.sizes, steps[:2])
    accesses = tuple(_access(loops, *each, pack) for each in zip(loops.strides, offsets, strict=False))
    packs = 0 if offsets[2] else size // pack
    if len(loops.sizes) == 1 and Access.SCATTERED in accesses:  # That access steps through two loops.
        loops = LoopNest((1, *loops.sizes), tuple((0, *strides) for strides in loops.strides))
    fields = struct.pack("qqq", ELEMENTWISE.index(call.operation), packs, size) + nest(loops.sizes, *loops.strides)
    return _Plan(tuple(staged), accesses, -(-packs // PACKS) or size, fields)


def _is_transposed(sizes: Shape, strides: Shape, width: int) -> bool:
    """Whether a tiled copy beats reading each item from a cache line of its own."""
    return len(sizes) == 2 and strides[0] == width and abs(strides[1]) > width and min(sizes) >= SHORTEST_TILED_SIDE


def _access(loops: LoopNest, strides: Shape, offset: int | None, pack: int) -> Access:
    if offset is None:
        return Access.IMMEDIATE
    if offset == 0 and strides == contiguous_strides(loops.sizes):
        return Access.FLAT
    if len(strides) == 1 or loops.sizes[-1] % pack == 0:  # No pack straddles two passes of the innermost loop.
        if strides[-1] == 0:
            return Access.REPEATED
        if offset == 0 and strides[-1] == 1 and not any(stride % pack for stride in strides[:-1]):
            return Access.PACKED
    return Access.SCATTERED
