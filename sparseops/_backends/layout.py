"""Bringing an array, on any device, into the layout that a kernel needs."""

from sparseops._backends.dispatch import backend_of
from sparseops._core.arrays import Dense, HostArray
from sparseops._core.dtypes import DType


def copy_of(dense: Dense, dtype: DType) -> Dense:
    """A new C-contiguous array with the same values."""
    memory = backend_of(dense.device).memory
    copy = memory.empty(dense.shape, dtype, dense)
    memory.copy(dense, copy)
    return copy


def contiguous(dense: Dense, dtype: DType, from_axis: int = 0) -> Dense:
    """The array in `dtype`, aligned, and C-contiguous from that axis on; copied only if it is not so already."""
    return dense if backend_of(dense.device).memory.is_contiguous(dense, dtype, from_axis) else copy_of(dense, dtype)


def with_unit_stride(dense: Dense, dtype: DType) -> Dense:
    """A matrix in `dtype`, aligned, and contiguous along either axis; copied only if it is not so already."""
    return dense if backend_of(dense.device).memory.is_contiguous(dense.T, dtype, 1) else contiguous(dense, dtype, 1)


def take(dense: Dense, order: Dense) -> Dense:
    """dense[order], for contiguous 1-D arrays."""
    memory = backend_of(dense.device).memory
    result = memory.empty(order.shape, dense.dtype, dense)
    memory.take(dense, order, result)
    return result


def to_host(dense: Dense) -> HostArray:
    """The values as a NumPy array, which may share the memory."""
    return backend_of(dense.device).memory.to_host(dense)


def move(dense: Dense, device: str) -> Dense:
    """The same values on a device that `resolve_device` has named."""
    return dense if dense.device == device else backend_of(device).memory.from_host(to_host(dense), device)
