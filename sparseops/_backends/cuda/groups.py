"""Groups of rows, as the edges of a graph's destinations."""

import numpy as np

from sparseops._backends.cuda import graph, pattern
from sparseops._backends.cuda.memory import copy, from_host, to_host
from sparseops._backends.interface import REDUCTIONS, Features, RowGroups
from sparseops._core.broadcast import merge_loops
from sparseops._core.dtypes import index_dtype
from sparseops._cuda.array import DeviceArray, empty


def _keys(index: DeviceArray, size: int) -> DeviceArray:
    keys = empty(index.shape, index_dtype(index.size, size), index)
    copy(index, keys)
    return keys


def _reduce(
    reduce: str, src: DeviceArray, groups: RowGroups[DeviceArray], argmax: DeviceArray | None, out: DeviceArray
) -> None:
    if reduce not in REDUCTIONS or src.dtype.kind in "iu":
        what = "integers are reduced" if reduce in REDUCTIONS else f"{reduce} runs"
        raise ValueError(f"{what} on the CPU only, but src is on {src.device}. Move it with to_device().")
    how = Features(merge_loops(src.shape[1:], [(1,), (1,)]), 1)
    graph.reduce_messages(groups, "copy_rhs", reduce, src, src, how, argmax, out)


def scatter(reduce: str, src: DeviceArray, index: DeviceArray, argmax: DeviceArray | None, out: DeviceArray) -> None:
    keys = _keys(index, out.shape[0])
    _reduce(reduce, src, pattern.group(keys, keys, out.shape[0], False), argmax, out)


def segment(reduce: str, src: DeviceArray, indptr: DeviceArray, argmax: DeviceArray | None, out: DeviceArray) -> None:
    bounds = to_host(indptr).astype(index_dtype(src.shape[0], out.shape[0]))
    rows = from_host(np.arange(bounds[0], bounds[-1], dtype=bounds.dtype), src.device)
    _reduce(reduce, src, RowGroups(from_host(bounds - bounds[0], src.device), rows, rows), argmax, out)


def softmax(src: DeviceArray, index: DeviceArray, size: int, out: DeviceArray) -> None:
    keys = _keys(index, size)
    graph.softmax(pattern.group(keys, keys, size, False), keys, src, out)
