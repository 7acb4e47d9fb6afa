"""An array in device memory, whichever library owns it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, Protocol, TypeAlias

from sparseops._core.broadcast import Shape, contiguous_strides, merge_loops
from sparseops._core.dtypes import DType
from sparseops._cuda.runtime import Gpu

# A function that allocates, and one that gives the address of what the first returned.
Allocator: TypeAlias = tuple[Callable[[], Any], Callable[[Any], int]]


class DeviceLibrary(Protocol):
    """The library whose allocator and stream serve an array."""

    @property
    def stream(self) -> Callable[[int], int] | None:
        """The function from a device's number to the caller's current stream. None if that is the default stream."""

    def wrap(self, dense: "DeviceArray") -> Any:
        """An array of this library on the same memory."""

    def allocate(self, gpu: Gpu, shape: Shape, dtype: DType) -> "DeviceArray":
        """An uninitialised C-contiguous array."""

    def result_allocator(self, dense: "DeviceArray") -> Allocator:
        """An allocator of arrays like `wrap(dense)`, where `dense` fills its memory.

        It keeps no reference to that memory.
        """

    def scratch_allocator(self, gpu: Gpu, size: int) -> Allocator:
        """An allocator of `size` bytes of scratch. If what it allocates is a `Loan`, the caller must give that back."""


@dataclass(slots=True, eq=False, weakref_slot=True)
class Memory:
    """What the views of one array share."""

    gpu: Gpu
    library: DeviceLibrary
    owner: Any
    # The stream on which the allocator may reuse it as soon as the owner goes; None where that is not our concern.
    reused_on: int | None = None
    writable: bool = True


@dataclass(slots=True, eq=False)
class DeviceArray:
    """A `Dense` view of device memory."""

    memory: Memory
    pointer: int
    shape: Shape
    strides: Shape
    dtype: DType

    @property
    def device(self) -> str:
        return self.memory.gpu.name

    @property
    def library(self) -> DeviceLibrary:
        return self.memory.library

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def T(self) -> "DeviceArray":
        return self.strided(self.shape[::-1], self.strides[::-1])

    def strided(self, shape: Shape, strides: Shape, offset: int = 0) -> "DeviceArray":
        """Another view of the same memory, `offset` bytes on."""
        return DeviceArray(self.memory, self.pointer + offset, shape, strides, self.dtype)

    def transpose(self, axes: Sequence[int]) -> "DeviceArray":
        return self.strided(tuple(self.shape[axis] for axis in axes), tuple(self.strides[axis] for axis in axes))

    def reshape(self, shape: Shape) -> "DeviceArray":
        """A view in another shape of the same size. It never copies."""
        if shape == self.shape:
            return self
        if self.size == 0:
            return self.strided(shape, contiguous_strides(shape, self.itemsize))
        runs = merge_loops(self.shape, [self.strides])
        remaining, stride, strides = 1, self.itemsize, []
        unused = list(zip(runs.sizes, runs.strides[0], strict=True))
        for size in reversed(shape):
            if remaining == 1 and size > 1:
                remaining, stride = unused.pop()
            if remaining % size:
                raise ValueError(f"an array of shape {self.shape} and strides {self.strides} has no view as {shape}")
            strides.append(stride)
            remaining, stride = remaining // size, stride * size
        return self.strided(shape, tuple(reversed(strides)))

    def __getitem__(self, index: int | slice) -> "DeviceArray":
        if isinstance(index, slice):
            chosen, (stride, *others) = range(self.shape[0])[index], self.strides
            return self.strided((len(chosen), *self.shape[1:]), (chosen.step * stride, *others), chosen.start * stride)
        return self.strided(self.shape[1:], self.strides[1:], range(self.shape[0])[index] * self.strides[0])

    def extent(self) -> tuple[int, int]:
        """The lowest address in use, and the one after the highest."""
        if self.size == 0:
            return self.pointer, self.pointer
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        below, above = sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0)
        return self.pointer + below, self.pointer + above + self.itemsize

    def is_aligned(self, unit: int, axes: int | None = None) -> bool:
        """Whether the address, and the strides of the first `axes` axes (by default all), are multiples of `unit`."""
        bits = self.pointer
        for size, stride in zip(self.shape[:axes], self.strides, strict=False):
            bits |= stride if size > 1 else 0
        return bits % unit == 0


@lru_cache(maxsize=1024)
def contiguous_layout(shape: Shape, dtype: DType) -> tuple[Shape, int]:
    """The strides and the bytes of a C-contiguous array."""
    if prod(size or 1 for size in shape) * dtype.itemsize >= 2**63:
        raise MemoryError(f"an array of shape {shape} and dtype {dtype} is too large to allocate")
    return contiguous_strides(shape, dtype.itemsize), prod(shape) * dtype.itemsize


def empty(shape: Shape, dtype: DType, like: DeviceArray) -> DeviceArray:
    return like.memory.library.allocate(like.memory.gpu, shape, dtype)


def is_contiguous(array: DeviceArray, dtype: DType, from_axis: int) -> bool:
    if array.dtype != dtype:
        return False
    return array.size == 0 or _is_contiguous(
        array.shape, array.strides, array.pointer % dtype.itemsize, dtype, from_axis
    )


@lru_cache(maxsize=1024)
def _is_contiguous(shape: Shape, strides: Shape, offset: int, dtype: DType, from_axis: int) -> bool:
    expected = contiguous_strides(shape, dtype.itemsize)
    return offset == 0 and all(
        size == 1 or (stride == expected[axis] if axis >= from_axis else stride % dtype.itemsize == 0)
        for axis, (size, stride) in enumerate(zip(shape, strides, strict=True))
    )


def may_overlap(first: DeviceArray, second: DeviceArray) -> bool:
    (first_start, first_end), (second_start, second_end) = first.extent(), second.extent()
    return max(first_start, second_start) < min(first_end, second_end)


def address_of(array: DeviceArray) -> int:
    return array.pointer
