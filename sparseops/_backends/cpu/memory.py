"""NumPy arrays as memory."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from sparseops._backends.cpu import elementwise
from sparseops._backends.cpu.pattern import address_of, copy_bytes, is_contiguous, take
from sparseops._backends.cpu.runtime import empty, uninterrupted
from sparseops._core.arrays import HostArray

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
# NumPy converts fewer items in the time that it takes to choose a kernel.
_PARALLEL_ITEMS = 1 << 14
_PROMOTED = frozenset(map(np.dtype, "?bBhHiIlLefdFD"))

broadcast = np.broadcast_to
may_overlap = np.may_share_memory
to_host = np.asarray


def resolve_device(ordinal: int | None) -> str:
    return "cpu"


def from_host(host: HostArray, device: str) -> HostArray:
    return host


def once(source: HostArray, function: Callable[..., _T], *arguments: object) -> _T:
    return function(*arguments)


def is_writable(array: HostArray) -> bool:
    return array.flags.writeable


def copy(source: HostArray, target: HostArray) -> None:
    """NumPy's copy, which uses one core, except for transposing and for large contiguous arrays."""
    is_same_dtype = source.dtype == target.dtype
    if source.ndim == 2 and is_same_dtype and any(source.strides) and _inner_axis(source) != _inner_axis(target):
        elementwise.transpose_into(*((source, target) if _inner_axis(target) else (source.T, target.T)))
    elif source.size < _PARALLEL_ITEMS or not _are_contiguous_and_apart(source, target):
        np.copyto(target, source, casting="unsafe")
    elif is_same_dtype and not source.dtype.hasobject:
        copy_bytes(source, target)
    elif source.dtype in _PROMOTED and target.dtype in _PROMOTED and np.can_cast(source.dtype, target.dtype):
        elementwise.promote(source, target)
    else:
        np.copyto(target, source, casting="unsafe")


def _are_contiguous_and_apart(source: HostArray, target: HostArray) -> bool:
    are_contiguous = source.flags.c_contiguous and target.flags.c_contiguous
    return are_contiguous and source.shape == target.shape and not may_overlap(source, target)


def _inner_axis(array: HostArray) -> int:
    return int(abs(array.strides[1]) <= abs(array.strides[0]))
