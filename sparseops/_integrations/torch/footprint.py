"""How much memory a prepared pattern holds, whichever back end or integration has attached forms to it."""

import gc
from collections.abc import Callable
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from sparseops._adapters.registry import Library
from sparseops._cuda.array import DeviceArray

# Through these the whole process can be reached.
_SHARED = (type, ModuleType, FunctionType, BuiltinFunctionType, Library)
_SCALARS = frozenset((int, bool, float, str, type(None)))


def reachable_bytes(*roots: object) -> int:
    """The size of all arrays and tensors that the objects refer to, at any depth. Views count their memory once."""
    buffers: dict[int, int] = {}
    seen: set[int] = set()
    level: list[object] = list(roots)
    while level:
        containers = []
        for each in level:
            if type(each) in _SCALARS or id(each) in seen:
                continue
            seen.add(id(each))
            if (measure := _measure_for(type(each))) is None:
                containers.append(each)
            else:
                address, buffers[address] = measure(each)
        level = gc.get_referents(*containers)
    return sum(buffers.values())


@lru_cache(maxsize=256)
def _measure_for(kind: type) -> Callable[[Any], tuple[int, int]] | None:
    """A function that gives a key and the size of such an object's memory. None if it only refers to others."""
    if issubclass(kind, np.ndarray):
        return lambda array: (id(owner := array.base if isinstance(array.base, np.ndarray) else array), owner.nbytes)
    if issubclass(kind, DeviceArray):
        return lambda array: (array.pointer, array.size * array.itemsize)
    if issubclass(kind, _SHARED):
        return lambda _: (0, 0)
    return (lambda tensor: (tensor.data_ptr(), tensor.nbytes)) if issubclass(kind, Tensor) else None
