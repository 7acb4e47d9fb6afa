"""The small jobs of a matrix's methods, which NumPy does."""

from collections.abc import Sequence

import numpy as np

from sparseops._backends.interface import ARITHMETIC, Renumbered
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import DType, index_dtype

FEW_IDS = 1 << 16


def ones(count: int, like: HostArray) -> HostArray:
    return np.ones(count)


def arange(count: int, dtype: DType, like: HostArray) -> HostArray:
    return np.arange(count, dtype=dtype)


def map_values(operation: str, values: HostArray, scalars: Sequence[complex]) -> HostArray:
    return ARITHMETIC[operation](values, *scalars)


def equal_places(first: HostArray, second: HostArray) -> HostArray:
    return np.flatnonzero(first == second)


def nonzeros(dense: HostArray) -> tuple[HostArray, HostArray, HostArray, HostArray]:
    is_entry, (rows, columns) = dense != 0, dense.shape
    places = np.flatnonzero(is_entry)
    indptr, dtype = np.searchsorted(places, np.arange(rows + 1) * columns), index_dtype(columns, places.size)
    return indptr.astype(dtype), (places % max(columns, 1)).astype(dtype), dense[is_entry], places


def renumbered(indices: Sequence[HostArray]) -> Renumbered[HostArray]:
    distinct, places = np.unique(np.concatenate(indices), return_inverse=True)
    ends = np.cumsum([each.size for each in indices])
    return Renumbered(np.split(places.astype(index_dtype(distinct.size)), ends[:-1]), distinct)


def longest_rows(arrays: Sequence[HostArray], shape: tuple[int, int], compressed: bool) -> tuple[None, None]:
    """No bound on the length of a row along either axis: the CPU's kernels find long rows as they go."""
    return None, None
