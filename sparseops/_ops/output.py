"""The checks of `out=`."""

from sparseops._adapters.dense import library_of
from sparseops._backends.dispatch import backend_of
from sparseops._core.arrays import Dense, Described, require_device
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
    if dense.size and any(size > 1 and stride == 0 for size, stride in zip(dense.shape, dense.strides, strict=True)):
        raise ValueError("out is a broadcast view, in which several elements share one place in memory")
    return dense
