"""The types of arrays, as callers pass them and as the layers below view them, and the checks on a view."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, Protocol, Self, TypeAlias

import numpy.typing as npt

from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import DType, promote


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...


class SupportsCudaArrayInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


ArrayLike: TypeAlias = npt.ArrayLike | SupportsDLPack | SupportsCudaArrayInterface
HostArray: TypeAlias = npt.NDArray[Any]


class Described(Protocol):
    """An array's shape and dtype, which are all that an operation's checks may read. Traced sizes are symbols."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...


class Dense(Described, Protocol):
    """A view of an array's memory: a NumPy array, or on a GPU a `DeviceArray`. Strides are in bytes."""

    @property
    def strides(self) -> Shape: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def itemsize(self) -> int: ...
    @property
    def device(self) -> str: ...
    @property
    def T(self) -> Self: ...
    def transpose(self, axes: Sequence[int], /) -> Self: ...
    def reshape(self, shape: Shape, /) -> Self:
        """A view in another shape, which must be one that needs no copy."""

    def __getitem__(self, index: int | slice, /) -> Self: ...


def require_device(dense: Dense, name: str, device: str, other: str) -> None:
    """Raise unless the argument called `name` is on `device`, where the argument called `other` is."""
    if dense.device != device:
        raise ValueError(
            f"{name} is on {dense.device}, but {other} is on {device}. Move one with to_device() or matrix.to()."
        )


def require_shape(array: Described, name: str, shape: Shape) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, but it has shape {array.shape}")


def common_dtype(*arrays: Described | None) -> DType:
    """The dtype that the arrays promote to. None is skipped."""
    return reduce(promote, [each.dtype for each in arrays if each is not None])
