"""The checks of `out=`."""

from functools import lru_cache, reduce
from math import prod

import numpy as np

from sparseops._adapters.dense import library_of
from sparseops._backends.dispatch import backend_of
from sparseops._core.arrays import Dense, Described, require_device
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import native
from sparseops._ops.operation import Result


def require_room(out: Described, result: Result) -> None:
    """Raise unless `out` has the shape and dtype of the result."""
    if out.shape != result.shape:
        raise ValueError(f"out must have the result's shape {result.shape}, but it has shape {out.shape}")
    if native(out.dtype) != result.dtype:
        raise TypeError(f"out must have the result's dtype {result.dtype}, but it has dtype {out.dtype}")


def as_output(out: object, result: Result, device: str) -> Dense:
    """Check `out` against the result that it is to hold, and view its memory."""
    dense = library_of(out).view_output(out)
    require_device(dense, "out", device, "the result")
    require_room(dense, result)
    if not backend_of(device).memory.is_writable(dense):
        raise ValueError("out must be writable, but it is read-only")
    if _overlaps_itself(dense.shape, dense.strides, dense.dtype.itemsize):
        raise ValueError(
            "out must have its own memory for each element, but it is a broadcast view or has overlapping windows: its "
            f"shape is {dense.shape}, and its strides are {dense.strides} bytes. Pass a copy of it."
        )
    return dense


@lru_cache(maxsize=256)
def _overlaps_itself(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Whether two elements of an array with this layout share a byte."""
    if 0 in shape:
        return False
    axes = sorted((abs(stride), size) for size, stride in zip(shape, strides, strict=True) if size > 1)
    span, is_nested = itemsize, True
    for stride, size in axes:
        is_nested &= stride >= span
        span += (size - 1) * stride
    if is_nested:
        return False
    if prod(shape) * itemsize > span:
        return True
    # Only `as_strided` interleaves axes. Such a layout may still give each element its own place.
    offsets = reduce(np.add.outer, [np.arange(size) * stride for stride, size in axes])
    return bool(np.diff(np.sort(offsets, axis=None)).min() < itemsize)
