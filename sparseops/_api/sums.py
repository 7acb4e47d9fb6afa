"""Sums of a matrix's entries.

Each is the product of a pattern that picks entries with the vector of values. So it has the dtype rule, the gradient
and the devices of `mv`, and is of the values' kind.
"""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from sparseops._adapters.dense import export
from sparseops._adapters.registry import Parts
from sparseops._backends.layout import move, to_host
from sparseops._core.arrays import HostArray
from sparseops._ops.call import call
from sparseops._ops.products import MV
from sparseops._sparse.arithmetic import values_or_ones
from sparseops._sparse.checks import checked_pattern
from sparseops._sparse.matrix import Sparse


def sum_over(a: Sparse, axis: Any) -> Any:
    pattern = a._pattern.resolve()
    try:
        axes = normalize_axis_tuple((0, 1) if axis is None else axis, 2, "axis")
    except TypeError:
        raise TypeError(f"axis must be None, an integer or a tuple of integers, but it is {axis!r}") from None
    if not axes:
        raise ValueError("axis must name an axis, but it is empty")
    entries = np.arange(pattern.nnz, dtype=pattern.entries.index_dtype)
    if len(axes) == 2:
        return _total(a, entries)
    groups = pattern.groups(1 - axes[0])
    order = entries if groups.order is None else to_host(groups.order)
    return _picked_sums(a, "csr", to_host(groups.indptr), order, pattern.shape[1 - axes[0]])


def diagonal_of(a: Sparse) -> Any:
    rows, entries = _on_diagonal(a)
    return _picked_sums(a, "coo", rows, entries, min(a._pattern.shape))


def trace_of(a: Sparse) -> Any:
    return _total(a, _on_diagonal(a)[1])


def _on_diagonal(a: Sparse) -> tuple[HostArray, HostArray]:
    """The rows of the entries on the diagonal, and their numbers."""
    pattern = a._pattern.resolve()
    rows = to_host(pattern.ids(0))
    entries = np.flatnonzero(rows == to_host(pattern.ids(1)))
    return rows[entries], entries


def _total(a: Sparse, entries: HostArray) -> Any:
    return _picked_sums(a, "csr", np.array([0, entries.size], entries.dtype), entries, 1)[0]


def _picked_sums(a: Sparse, format: str, groups: HostArray, entries: HostArray, count: int) -> Any:
    """`count` sums of those entries. `groups` is an indptr over them for "csr", and each one's sum for "coo"."""
    nnz, device = a._pattern.nnz, a._pattern.device
    first, second = export(move(groups, device)), export(move(entries, device))
    picker = checked_pattern(Parts(format, first, second, None, (count, nnz)), kept=False)
    return call(MV, (picker,), (None, values_or_ones(a)))
