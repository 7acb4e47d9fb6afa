"""Sums of a matrix's entries.

Each is the product of a pattern that picks entries with the vector of values. So it has the dtype rule, the gradient
and the devices of `mv`, and is of the values' kind.
"""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from sparseops._backends.dispatch import backend_of
from sparseops._backends.layout import contiguous, move, take
from sparseops._core.arrays import Dense
from sparseops._ops.call import call
from sparseops._ops.products import MV
from sparseops._sparse.arithmetic import values_or_ones
from sparseops._sparse.array import SparseArray
from sparseops._sparse.pattern import Entries, Pattern


def sum_over(a: SparseArray, axis: Any) -> Any:
    pattern = a._pattern.resolve()
    try:
        axes = normalize_axis_tuple((0, 1) if axis is None else axis, 2, "axis")
    except TypeError:
        raise TypeError(f"axis must be None, an integer or a tuple of integers, but it is {axis!r}") from None
    if not axes:
        raise ValueError("axis must name an axis, but it is empty")
    if len(axes) == 2:
        return _total(a, _all_entries(pattern))
    groups = pattern.groups(1 - axes[0])
    order = _all_entries(pattern) if groups.order is None else groups.order
    return _picked_sums(a, groups.indptr, order, pattern.shape[1 - axes[0]], compressed=True)


def diagonal_of(a: SparseArray) -> Any:
    pattern = a._pattern.resolve()
    entries = _on_diagonal(pattern)
    return _picked_sums(a, take(pattern.ids(0), entries), entries, min(pattern.shape), compressed=False)


def trace_of(a: SparseArray) -> Any:
    return _total(a, _on_diagonal(a._pattern.resolve()))


def _all_entries(pattern: Pattern) -> Dense:
    return backend_of(pattern.device).entries.arange(pattern.nnz, pattern.entries.index_dtype, pattern.arrays[1])


def _on_diagonal(pattern: Pattern) -> Dense:
    """The numbers of the entries on the diagonal."""
    places = backend_of(pattern.device).entries.equal_places(pattern.ids(0), pattern.ids(1))
    return contiguous(places, pattern.entries.index_dtype)


def _total(a: SparseArray, entries: Dense) -> Any:
    """The sum of the values at `entries`, as a scalar."""
    indptr = move(np.array([0, entries.size], entries.dtype), entries.device)
    return _picked_sums(a, indptr, entries, 1, compressed=True)[0]


def _picked_sums(a: SparseArray, groups: Dense, entries: Dense, count: int, *, compressed: bool) -> Any:
    """Sum the values at `entries` into `count` groups.

    `groups` is an indptr over the entries if `compressed`, and otherwise each entry's group.
    """
    picker = Pattern(Entries((groups, entries), (count, a._pattern.nnz), compressed=compressed, kept=False))
    return call(MV, (picker,), (None, values_or_ones(a)))
