"""Moving arrays between devices, which happens only when the caller asks."""

from typing import Any, cast

from sparseops._adapters.dense import as_dense, export, library_of
from sparseops._adapters.numpy import NUMPY
from sparseops._backends.dispatch import parse_device
from sparseops._backends.layout import move
from sparseops._core.arrays import ArrayLike

__all__ = ["to_device"]


def to_device(array: ArrayLike, device: str) -> Any:
    """Move a dense array to a device.

    Parameters
    ----------
    array : array
        Any dense array. Sparse matrices have their own method, ``to``.
    device : str
        ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.

    Returns
    -------
    array
        A tensor stays a tensor. Anything else becomes a NumPy array on the CPU, and a PyCUDA ``GPUArray`` on a GPU.
        An array that is already there is not copied.

    Examples
    --------
    >>> so.to_device([1.0, 2.0], "cpu")
    array([1., 2.])
    """
    dense, target = as_dense(array, "array"), parse_device(device)
    library, given = library_of(array), cast(Any, array)
    if library.records_history:
        return given.to(target)
    return array if dense.device == target and library is not NUMPY else export(move(dense, target))
