"""How much memory a prepared pattern holds, whichever back end or integration has attached forms to it.

This module is compiled because a loader's every batch is measured, which in Python took a twentieth of a small step.
"""

import gc
from types import BuiltinFunctionType, FunctionType, ModuleType

import numpy as np
from torch import Tensor

from sparseops._adapters.registry import Library
from sparseops._cuda.array import DeviceArray

cimport numpy as cnp

cnp.import_array()


cdef enum Role:
    CONTAINER, IGNORED, HOST_ARRAY, DEVICE_ARRAY, TENSOR


# Types that are not followed. Through the first five, every object of the process could be reached.
_IGNORED = (type, ModuleType, FunctionType, BuiltinFunctionType, Library, int, float, str, type(None))
cdef dict roles = {}  # By type.


cdef Role role_of(kind) except *:
    role = roles.get(kind)
    if role is None:
        bases = (np.ndarray, HOST_ARRAY), (DeviceArray, DEVICE_ARRAY), (_IGNORED, IGNORED), (Tensor, TENSOR)
        role = roles[kind] = [*[each for base, each in bases if issubclass(kind, base)], CONTAINER][0]
    return role


def reachable_bytes(*roots):
    """The size of all arrays and tensors that the objects refer to, at any depth. Views count their memory once."""
    cdef dict buffers = {}
    cdef set seen = set()
    cdef list level = list(roots), containers
    cdef Role role
    while level:
        containers = []
        for each in level:
            role = role_of(type(each))
            if role == HOST_ARRAY:
                base = (<object>each).base
                owner = base if cnp.PyArray_Check(base) else each
                buffers[<size_t><void *>owner] = cnp.PyArray_NBYTES(owner)
            elif role == DEVICE_ARRAY:
                buffers[each.pointer] = each.size * each.itemsize
            elif role == TENSOR:
                buffers[each.data_ptr()] = each.nbytes
            elif role == CONTAINER and <size_t><void *>each not in seen:
                seen.add(<size_t><void *>each)
                containers.append(each)
        level = gc.get_referents(*containers)
    return sum(buffers.values())
