"""How much memory a prepared pattern holds, whichever back end or integration has attached forms to it."""

import gc
from types import BuiltinFunctionType, FunctionType, ModuleType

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
            if isinstance(each, np.ndarray):
                owner = each.base if isinstance(each.base, np.ndarray) else each
                buffers[id(owner)] = owner.nbytes
            elif isinstance(each, DeviceArray):
                buffers[each.pointer] = each.size * each.itemsize
            elif isinstance(each, _SHARED):
                continue
            elif isinstance(each, Tensor):
                buffers[each.data_ptr()] = each.nbytes
            else:
                containers.append(each)
        level = gc.get_referents(*containers)
    return sum(buffers.values())
