"""Moving arrays between devices, which happens only when the caller asks."""

import re
from importlib import import_module

import numpy as np

from sparseops._arrays import as_dense
from sparseops._backend import Dense
from sparseops._dispatch import backend
from sparseops._libraries import Array, is_tensor


def parse_device(device: object) -> str:
    """Return "cpu", or "cuda:N" for a device that exists."""
    if not isinstance(device, str) and type(device).__module__ != "torch":
        raise TypeError(f'device must be "cpu", "cuda" or "cuda:N", but it is a {type(device).__name__}')
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,9}))?", str(device))
    if not match:
        raise ValueError(f'device must be "cpu", "cuda" or "cuda:N", but it is {device!r}')
    if match[0] == "cpu":
        return "cpu"
    return import_module("sparseops._cuda").resolve_device(int(match[1]) if match[1] else None)


def move(dense: Dense, device: str) -> Dense:
    """The same values on a parsed device."""
    if dense.device == device:
        return dense
    host = backend(dense.device).to_host(dense)
    return host if device == "cpu" else import_module("sparseops._cuda").upload(host, device)


def export(dense: Dense) -> Array:
    """An array that a caller can hold, on the same memory."""
    return dense if isinstance(dense, np.ndarray) else dense.library.wrap(dense)


def to_device(array: Array, device: str) -> Array:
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
    if is_tensor(array):
        return array.to(target)
    return array if dense.device == target != "cpu" else export(move(dense, target))
