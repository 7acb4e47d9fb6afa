"""Packing a kernel's arguments, and queueing work in order with the caller's streams.

A kernel takes one struct of 8-byte fields. Its launch lists them in the order of the declaration in src_cuda.
"""

import struct
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TypeAlias

from sparseops._broadcast import Shape
from sparseops._cuda.array import DeviceArray, Memory
from sparseops._cuda.streams import LEGACY_DEFAULT, order
from sparseops._dtypes import name_of

# An array or None is a pointer, a float is a double, bytes are fields already packed, and a tuple is a struct.
Field: TypeAlias = "int | float | bytes | DeviceArray | tuple[Field, ...] | None"

WARP = 32
VECTOR_BYTES = 16
# As in src_cuda/common.
STEP = 4
MOST_LOOPS = 40

_INTEGER, _DOUBLE = struct.Struct("q").pack, struct.Struct("d").pack


def launch(module: str, kernel: str, threads: int, *fields: Field) -> None:
    """Queue a kernel, on the device of the arrays among its fields."""
    memories: list[Memory] = []
    arguments = _pack(fields, memories)
    enqueue(memories, lambda: memories[0].gpu.start(module, kernel, threads, arguments))


def enqueue(memories: list[Memory], work: Callable[[], object]) -> None:
    """Call `work`, which queues on the default stream, after the callers' earlier work and before their later."""
    gpu = memories[0].gpu
    current = {library: library.stream(gpu) for library in {memory.library for memory in memories}}
    others = {stream for stream in current.values() if stream > LEGACY_DEFAULT}
    # An allocator that does not wait for those streams could hand this memory out while the work still uses it.
    at_risk = [memory for memory in memories if memory.reused_on not in (None, current[memory.library])]
    with gpu:
        for stream in others:
            order(stream, LEGACY_DEFAULT)
        work()
        for stream in others:
            order(LEGACY_DEFAULT, stream)
        if at_risk:
            gpu.in_flight.hold(at_risk)


def _pack(fields: Iterable[Field], memories: list[Memory]) -> bytes:
    parts = []
    for field in fields:
        if isinstance(field, DeviceArray):
            memories.append(field.memory)
            parts.append(_INTEGER(field.pointer))
        elif isinstance(field, tuple):
            parts.append(_pack(field, memories))
        elif isinstance(field, bytes):
            parts.append(field)
        else:
            parts.append(_DOUBLE(field) if isinstance(field, float) else _INTEGER(field or 0))
    return b"".join(parts)


def indices(array: DeviceArray | None) -> Field:
    """An `Indices`."""
    return array, array is not None and array.itemsize == 8


def divisor(value: int) -> bytes:
    """A `Divisor`."""
    shift = log2_above(value)
    return struct.pack("qQQ", value, (((1 << shift) - value) << 64) // value + 1, shift)


@lru_cache(maxsize=256)
def nest(sizes: Shape, first: Shape, second: Shape) -> bytes:
    """A `Nest`, from loops that are listed from the outermost in, and two arrays' strides along them."""
    loops = [divisor(size) + struct.pack("qq", *steps) for size, *steps in zip(sizes, first, second, strict=True)]
    if len(loops) > MOST_LOOPS:
        raise ValueError(f"an array on a GPU can have at most {MOST_LOOPS} axes longer than 1")
    return _INTEGER(len(loops)) + b"".join(reversed(loops)).ljust(MOST_LOOPS * len(loops[0]), b"\0")


def log2_above(value: int) -> int:
    """The exponent of the smallest power of two that is at least `value`."""
    return max(value - 1, 0).bit_length()


def pack_size(*arrays: DeviceArray) -> int:
    """How many items a kernel can move at once along the contiguous last axes of these arrays: 128 bits, or one."""
    items = VECTOR_BYTES // arrays[0].itemsize
    fits = all(array.shape[-1] % items == 0 and array.is_aligned(VECTOR_BYTES, -1) for array in arrays)
    return items if fits else 1


def variant(kernel: str, array: DeviceArray, pack: int = 1) -> str:
    """The name of the kernel for an array's dtype and a pack size."""
    return f"{kernel}_{name_of(array.dtype)}{'_vector' if pack > 1 else ''}"
