"""NumPy arrays as memory."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from sparseops._backends.cpu.pattern import address_of, is_contiguous, take, transpose_into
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
    """NumPy's copy, except for transposing: there it misses the cache on every item, and uses one core."""
    if source.ndim == 2 and source.dtype == target.dtype and _inner_axis(source) != _inner_axis(target):
        if _inner_axis(target) == 0:
            source, target = source.T, target.T
        transpose_into(source, target)
    else:
        np.copyto(target, source, casting="unsafe")


def _inner_axis(array: HostArray) -> int:
    return int(abs(array.strides[1]) <= abs(array.strides[0]))
