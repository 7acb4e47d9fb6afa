"""Device memory, and copies: between layouts and dtypes, and to and from the host."""

import struct
from collections.abc import Callable
from functools import partial
from math import gcd, prod
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from sparseops._adapters.cuda.gpuarray import GPU_ARRAYS
from sparseops._backends.cuda.launch import VECTOR_BYTES, WARP, divisor, driver_command, indices, launch, nest
from sparseops._core.arrays import HostArray
from sparseops._core.broadcast import LoopNest, Shape, merge_loops, stretched_strides
from sparseops._core.dtypes import NUMBERS, DType, name_of, native
from sparseops._cuda.array import DeviceArray, address_of, empty, is_contiguous, may_overlap
from sparseops._cuda.driver import current_ordinal, pycuda
from sparseops._cuda.queue import enqueue, enqueue_commands
from sparseops._cuda.recording import once
from sparseops._cuda.runtime import BLOCK, gpu_at

__all__ = [
    "address_of",
    "broadcast",
    "copy",
    "empty",
    "from_host",
    "is_contiguous",
    "is_writable",
    "may_overlap",
    "once",
    "resolve_device",
    "take",
    "to_host",
    "uninterrupted",
]

_T = TypeVar("_T")

# A transposed copy goes through square tiles once both sides are this long. Below it, most of a tile would be idle.
SHORTEST_TILED_SIDE = 8


def resolve_device(ordinal: int | None) -> str:
    pycuda()
    return gpu_at(current_ordinal() if ordinal is None else ordinal).name


def is_writable(array: DeviceArray) -> bool:
    return array.memory.writable


def uninterrupted(function: Callable[..., _T], *arguments: object) -> _T:
    """Call the function. A queued kernel always runs to its end, so nothing more is needed."""
    return function(*arguments)


def broadcast(array: DeviceArray, shape: Shape) -> DeviceArray:
    return array.strided(shape, stretched_strides(array.shape, array.strides, len(shape)))


def copy(source: DeviceArray, target: DeviceArray) -> None:
    if target.size == 0:
        return
    source_dtype, target_dtype = native(source.dtype), native(target.dtype)
    if source_dtype == target_dtype:
        _copy_bytes(source, target)
    elif not is_contiguous(source, source_dtype, source.ndim):
        copy(copy_of(source, source_dtype), target)
    elif not is_contiguous(target, target_dtype, target.ndim):
        converted = empty(target.shape, target_dtype, target)
        copy(source, converted)
        _copy_bytes(converted, target)
    else:
        loops = merge_loops(*_in_target_order(source, target))
        dtypes = NUMBERS.index(name_of(source_dtype)), NUMBERS.index(name_of(target_dtype))
        fields = source, target, target.size, dtypes, nest(loops.sizes, *loops.strides)
        launch("copy", "copy_converted", target.size, fields)


def copy_of(array: DeviceArray, dtype: DType) -> DeviceArray:
    """A new C-contiguous array with the same values."""
    copy(array, result := empty(array.shape, dtype, array))
    return result


def _in_target_order(source: DeviceArray, target: DeviceArray) -> tuple[Shape, list[Shape]]:
    """The shape and both arrays' strides, with the axes sorted so that neighbouring threads write side by side."""
    axes = sorted(range(target.ndim), key=lambda axis: -abs(target.strides[axis]))
    return target.transpose(axes).shape, [source.transpose(axes).strides, target.transpose(axes).strides]


def _copy_bytes(source: DeviceArray, target: DeviceArray) -> None:
    """Copy items as they are, or with their bytes swapped, in the largest units that alignment allows."""
    sizes, (reads, writes) = _in_target_order(source, target)
    if source.dtype != target.dtype:
        parts = 2 if source.dtype.kind == "c" else 1
        part = source.itemsize // parts
        backwards = source.strided(source.shape, source.strides, part - 1)
        _copy_units(backwards, target, merge_loops((*sizes, parts, part), [(*reads, part, -1), (*writes, part, 1)]), 1)
        return
    run = source.itemsize  # The bytes that are contiguous in both.
    loops = merge_loops(sizes, [reads, writes])
    sizes, (reads, writes) = loops
    if reads[-1] == writes[-1] == run:
        run, sizes, reads, writes = run * sizes[-1], sizes[:-1], reads[:-1], writes[:-1]
    if prod(sizes) == 1:
        enqueue_commands([driver_command(_copy_run, target, source, run)])
        return
    unit = gcd(VECTOR_BYTES, run, source.pointer, target.pointer, *reads, *writes)
    _copy_units(source, target, merge_loops((*sizes, run // unit), [(*reads, unit), (*writes, unit)]), unit)


def _copy_run(words: bytes) -> None:
    pycuda().memcpy_dtod_async(*struct.unpack("qqq", words))


def _copy_units(source: DeviceArray, target: DeviceArray, loops: LoopNest, unit: int) -> None:
    sizes, (reads, writes) = loops
    if len(sizes) == 2 and reads[0] == writes[1] == unit and min(sizes) >= SHORTEST_TILED_SIDE:
        columns, rows = sizes
        across = -(-columns // WARP)
        tiles, strides = across * -(-rows // WARP), (reads[1] // unit, writes[0] // unit)
        fields = source, target, rows, columns, strides, unit, tiles, divisor(across)
        launch("copy", "copy_transposed", tiles * BLOCK, fields)
    else:
        launch("copy", "copy_strided", prod(sizes), source, target, prod(sizes), unit, nest(sizes, reads, writes))


def take(source: DeviceArray, order: DeviceArray, out: DeviceArray) -> None:
    if out.size:
        launch("copy", "take_items", out.size, source, indices(order), out, out.size, out.itemsize)


def fill(array: DeviceArray, byte: int) -> None:
    """Set all bytes of a contiguous array."""
    if array.size:
        enqueue_commands([driver_command(_set_run, array, byte, array.size * array.itemsize)])


def _set_run(words: bytes) -> None:
    pycuda().memset_d8_async(*struct.unpack("qqq", words))


def filled(shape: Shape, dtype: DType, like: DeviceArray, byte: int) -> DeviceArray:
    """A new array with every byte set to `byte`."""
    fill(array := empty(shape, dtype, like), byte)
    return array


def _bytes_of(host: HostArray) -> NDArray[np.uint8]:
    """A contiguous array as bytes, since the buffer protocol does not know bfloat16."""
    return host.reshape(-1).view(np.uint8)


def to_host(array: DeviceArray) -> HostArray:
    host = np.empty(array.shape, native(array.dtype))
    if host.size:
        source = array if is_contiguous(array, host.dtype, 0) else copy_of(array, host.dtype)
        enqueue([source.memory], pycuda().memcpy_dtoh, _bytes_of(host), source.pointer)
    return host


def from_host(host: HostArray, device: str) -> DeviceArray:
    target = GPU_ARRAYS.allocate(gpu_at(int(device.removeprefix("cuda:"))), host.shape, native(host.dtype))
    source = _bytes_of(np.ascontiguousarray(host, target.dtype))
    if source.size > VECTOR_BYTES:
        enqueue([target.memory], pycuda().memcpy_htod, target.pointer, source)
    elif source.size:
        enqueue_commands([driver_command(partial(_put_item, source.tobytes()), target)])
    return target


def _put_item(item: bytes, words: bytes) -> None:
    """Copy a few bytes to the device. The driver puts so few into its queue, and does not wait."""
    pycuda().memcpy_htod_async(*struct.unpack("q", words), item)
