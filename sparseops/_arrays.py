"""Dense arguments: any array in, the layout that a kernel needs, and the same kind of array out."""

from collections.abc import Iterable

import numpy as np

from sparseops._backend import Dense
from sparseops._broadcast import Shape
from sparseops._dispatch import backend
from sparseops._dtypes import NUMBERS, DType, name_of, native
from sparseops._libraries import NUMPY, Array, library_of

_accepted: set[DType] = set()


def as_dense(array: Array, name: str) -> Dense:
    """View an argument's memory, with whatever strides and byte order it has."""
    dense = array if type(array) is np.ndarray else library_of(array).view(array, name)
    if dense.dtype not in _accepted:
        if name_of(dense.dtype) not in NUMBERS:
            came = f"has dtype {dense.dtype}" if dense.ndim else f"is a {type(array).__name__} ({dense.dtype})"
            raise TypeError(f"{name} must be an array of {', '.join(NUMBERS)}, but it {came}")
        _accepted.add(dense.dtype)
    return dense


def require_device(dense: Dense, name: str, device: str, other: str) -> None:
    """Refuse an argument that is not where the argument called `other` is."""
    if dense.device != device:
        raise ValueError(
            f"{name} is on {dense.device}, but {other} is on {device}. Move one with to_device() or matrix.to()."
        )


def copy_of(dense: Dense, dtype: DType) -> Dense:
    """A new C-contiguous array with the same values."""
    device = backend(dense.device)
    copy = device.empty(dense.shape, dtype, dense)
    device.copy(dense, copy)
    return copy


def packed(dense: Dense, dtype: DType, from_axis: int = 0) -> Dense:
    """The array in `dtype`, aligned, and C-contiguous from that axis on; copied only if it is not so already."""
    return dense if backend(dense.device).is_packed(dense, dtype, from_axis) else copy_of(dense, dtype)


def as_output(out: Array, shape: Shape, dtype: DType, device: str) -> Dense:
    """Check `out=` against the result that it is to hold, and view its memory."""
    if library_of(out) is NUMPY and not hasattr(out, "__dlpack__"):
        raise TypeError(f"out must be an array, but it is a {type(out).__name__}")
    dense = as_dense(out, "out")
    require_device(dense, "out", device, "the result")
    if dense.shape != shape:
        raise ValueError(f"out must have the result's shape {shape}, but it has shape {dense.shape}")
    if native(dense.dtype) != dtype:
        raise TypeError(f"out must have the result's dtype {dtype}, but it has dtype {dense.dtype}")
    if not (dense.flags.writeable if isinstance(dense, np.ndarray) else dense.memory.writable):
        raise ValueError("out must be writable, but it is read-only")
    if dense.size and any(size > 1 and stride == 0 for size, stride in zip(shape, dense.strides, strict=True)):
        raise ValueError("out is a broadcast view, in which several elements share one place in memory")
    if hasattr(out, "is_conj") and (out.is_conj() or out.is_neg()):
        raise ValueError("out is a lazily conjugated or negated tensor. Pass out.resolve_conj().resolve_neg().")
    return dense


def can_write_directly(target: Dense, dtype: DType, inputs: Iterable[Dense | None]) -> bool:
    """Whether a kernel that needs a contiguous result, apart from its inputs, can be given `target`."""
    device = backend(target.device)
    return device.is_packed(target, dtype, 0) and not any(
        dense is not None and device.overlap(dense, target) for dense in inputs
    )


def wrap_like(result: Dense, *arguments: Array) -> Array:
    """Return the result as the kind of the first argument that is not NumPy's."""
    for argument in arguments:
        if type(argument) is not np.ndarray and (library := library_of(argument)) is not NUMPY:
            return library.wrap(result)
    return result
