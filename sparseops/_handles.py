"""Handles: arrays that stand for Python objects, since a PyTorch operator takes nothing but tensors and numbers.

`torch.compile` makes a NumPy array an input of its graph, so one compiled graph serves every matrix. A tensor on a
handle's memory keeps the object alive, for a backward pass that outlives the matrix.
"""

import os
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

Handle = NDArray[np.int64]


class _Memory(bytearray):
    __slots__ = ("__weakref__", "target")
    target: Any


_living: WeakValueDictionary[int, _Memory] = WeakValueDictionary()
# A random start, so that a handle saved by another process finds nothing here.
_numbers = count(int.from_bytes(os.urandom(7)))


def new_handle(target: Any) -> Handle:
    """A handle that owns `target`. The collector cannot see through arrays, so `target` must not refer to it."""
    number, memory = next(_numbers), _Memory(8)
    memory.target, _living[number] = target, memory
    handle = np.ndarray((1,), np.int64, memory)
    handle[0] = number
    return handle


def target_of(number: int) -> Any:
    """The object of the handle that holds that number."""
    memory = _living.get(number)
    if memory is None:
        raise ValueError("the sparse matrix that this operator was traced with does not exist in this process any more")
    return memory.target
