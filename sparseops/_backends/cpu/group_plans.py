"""How rows are brought together in their groups."""

import numpy as np

from sparseops._backends.cpu import graph, groups, pattern
from sparseops._backends.cpu.runtime import empty
from sparseops._backends.interface import CheckedPattern, RowGroups
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import INT32, index_dtype

spread_to_argmax = groups.spread


def count_groups(index: HostArray) -> int:
    return int(index.max(initial=-1)) + 1


def clamped(index: HostArray, size: int) -> None:
    return None


def _sorted_groups(index: HostArray, size: int) -> HostArray:
    indptr = empty((size + 1,), index_dtype(len(index), size))
    groups.bounds(index, indptr)
    return indptr


def _keys(index: HostArray, size: int) -> HostArray:
    return index.astype(index_dtype(len(index), size), copy=False)


def scatter(reduce: str, src: HostArray, index: HostArray, argmax: HostArray | None, out: HostArray) -> None:
    size = len(out)
    if pattern.first_decrease(index) < 0:
        groups.segment(reduce, src, _sorted_groups(index, size), None, None, argmax, out)
        return
    may_accumulate = reduce != "logsumexp" and index_dtype(len(src), size) is INT32
    if not (may_accumulate and groups.accumulate(reduce, src, index, argmax, out)):
        keys = _keys(index, size)
        grouped = pattern.group(keys, keys, size, False)
        groups.segment(reduce, src, grouped.indptr, grouped.order, grouped.order, argmax, out)


def segment(reduce: str, src: HostArray, indptr: HostArray, argmax: HostArray | None, out: HostArray) -> None:
    start, dtype = int(indptr[0]), index_dtype(len(src), len(out))
    from_zero = (indptr - start if start else indptr).astype(dtype, copy=False)
    groups.segment(reduce, src[start:], from_zero, None, None, argmax, out)
    if start and argmax is not None:
        np.add(argmax, start, out=argmax, where=argmax >= 0)


def softmax(src: HostArray, index: HostArray, size: int, out: HostArray) -> None:
    keys = _keys(index, size)
    if graph.streamed_softmax(keys, size, src, out):
        return
    if pattern.first_decrease(keys) < 0:
        grouped = RowGroups(_sorted_groups(keys, size), keys, None)
    else:
        grouped = pattern.group(keys, keys, size, False)
    graph.softmax(grouped, keys, src, out)


def sum_from_argmax(g: CheckedPattern[HostArray], values: HostArray, argmax: HostArray, out: HostArray) -> None:
    edges = g.groups(0)
    groups.segment("sum", values, edges.indptr, edges.indices, edges.order, argmax, out)
