"""Copies between NumPy arrays."""

import numpy as np

from sparseops._backend import Dense
from sparseops._backends.cpu.pattern import transpose_into

overlap = np.may_share_memory
to_host = np.asarray


def copy(source: Dense, target: Dense) -> None:
    """NumPy's copy, except for transposing: there it misses the cache on every item, and uses one core."""
    if source.ndim == 2 and source.dtype == target.dtype and _inner_axis(source) != _inner_axis(target):
        if _inner_axis(target) == 0:
            source, target = source.T, target.T
        transpose_into(source, target)
    else:
        np.copyto(target, source, casting="unsafe")


def _inner_axis(array: Dense) -> int:
    return int(abs(array.strides[1]) <= abs(array.strides[0]))
