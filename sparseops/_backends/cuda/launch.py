"""Packing a kernel's arguments, and launching it.

A kernel takes one struct of 8-byte fields. Its launch lists them in the order of the declaration in src_cuda.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import DType, name_of
from sparseops._cuda.array import DeviceArray, Memory
from sparseops._cuda.queue import enqueue_commands
from sparseops._cuda.recording import Command


class Prepacked(NamedTuple):
    """Fields that many launches share, packed once."""

    data: bytes
    pointers: list[tuple[int, Memory]]  # As in a `Command`.


# An array or None is a pointer, a float is a double, bytes are fields already packed, and a tuple is a struct.
Field: TypeAlias = "int | float | bytes | DeviceArray | Prepacked | tuple[Field, ...] | None"
# A kernel's name, the threads that it has work for, and the fields that come before those of all steps.
Step: TypeAlias = tuple[str, int, bytes]

WARP = 32
VECTOR_BYTES = 16
# As in src_cuda/common: the entries that a thread loads at once, and the most loops of a `Nest`.
STEP = 4
MOST_LOOPS = 40

_DEFAULT_STREAM = 0, None  # A launch's last arguments: no dynamic shared memory, and no stream.
_INTEGER, _DOUBLE = struct.Struct("q").pack, struct.Struct("d").pack


def launch(module: str, kernel: str, threads: int, *fields: Field) -> None:
    """Queue a kernel, on the device of the arrays among its fields."""
    launch_steps(module, [(kernel, threads, b"")], *fields)


def launch_steps(module: str, steps: Sequence[Step], *fields: Field) -> None:
    """Queue several kernels that share their fields."""
    words, pointers = prepack(*fields)
    gpu, commands = pointers[0][1].gpu, []
    for kernel, threads, own in steps:
        moved = [(len(own) + offset, memory) for offset, memory in pointers] if own else pointers
        commands.append(Command(*gpu.launcher(module, kernel, threads), own + words, _DEFAULT_STREAM, moved))
    enqueue_commands(commands)


def driver_command(work: Callable[[Any], object], *fields: Field) -> Command:
    """A command that calls the driver and not a kernel. `work` receives the packed fields."""
    words, pointers = prepack(*fields)
    return Command(work, (), words, (), pointers)


def prepack(*fields: Field) -> Prepacked:
    pointers: list[tuple[int, Memory]] = []
    return Prepacked(_pack(b"", fields, pointers), pointers)


def _pack(data: bytes, fields: Iterable[Any], pointers: list[tuple[int, Memory]]) -> bytes:
    for field in fields:
        kind = type(field)
        if kind is DeviceArray:
            pointers.append((len(data), field.memory))
            data += _INTEGER(field.pointer)
        elif kind is bytes:
            data += field
        elif kind is Prepacked:
            pointers += [(len(data) + offset, memory) for offset, memory in field.pointers]
            data += field.data
        elif kind is tuple:
            data = _pack(data, field, pointers)
        else:
            data += _DOUBLE(field) if kind is float else _INTEGER(field or 0)
    return data


def indices(array: DeviceArray | None) -> tuple[Field, Field]:
    """The fields of the kernels' `Indices` struct: an index array, and whether it has 64 bits."""
    return array, array is not None and array.itemsize == 8


@lru_cache(maxsize=256)
def divisor(value: int) -> bytes:
    """The kernels' `Divisor` struct, packed: a number, and the multiplier and shift that divide by it."""
    shift = log2_above(value)
    return struct.pack("qQQ", value, (((1 << shift) - value) << 64) // value + 1, shift)


@lru_cache(maxsize=256)
def nest(sizes: Shape, first: Shape, second: Shape) -> bytes:
    """The kernels' `Nest` struct, packed, from loops listed outermost first and two arrays' strides along them."""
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
    for array in arrays:
        if array.shape[-1] % items or not array.is_aligned(VECTOR_BYTES, -1):
            return 1
    return items


@cache
def variant(kernel: str, dtype: DType, pack: int = 1) -> str:
    """The name of the kernel for a dtype and a pack size."""
    return f"{kernel}_{name_of(dtype)}{'_vector' if pack > 1 else ''}"
