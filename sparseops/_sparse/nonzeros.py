"""The matrix of a dense array's non-zeros."""

from typing import Any

import numpy as np

from sparseops._adapters.dense import as_dense, export, library_of, require_untraced
from sparseops._adapters.numpy import NUMPY
from sparseops._adapters.registry import Parts
from sparseops._backends.layout import move, to_host
from sparseops._core.dtypes import INT32, INT64
from sparseops._sparse.checks import checked_pattern
from sparseops._sparse.matrix import matrix_on
from sparseops._sparse.values import Picked, values_from


def nonzeros_of(array: object, *, copy: bool) -> Any:
    """In CSR, with sorted rows. NaN is not zero."""
    require_untraced(array, "a")
    library, dense = library_of(array), as_dense(array, "a")
    if dense.ndim != 2:
        raise ValueError(f"a must be a sparse matrix or a 2-D array, but it has shape {dense.shape}")
    host, (rows, columns) = to_host(dense), dense.shape
    is_entry = host != 0
    places = np.flatnonzero(is_entry)
    indptr = np.searchsorted(places, np.arange(rows + 1) * columns)
    dtype = INT32 if max(columns, places.size) < 2**31 else INT64
    first, second = (export(move(each.astype(dtype), dense.device)) for each in (indptr, places % max(columns, 1)))
    pattern = checked_pattern(Parts("csr", first, second, None, dense.shape))
    if copy and not library.is_trainable(array):
        return matrix_on(pattern, values_from(library.wrap(move(host[is_entry], dense.device)), pattern, copy=True))
    if not library.pickles:
        raise ValueError(f"copy must be True for a dense {type(array).__name__}, whose non-zeros cannot be shared")
    order = library.wrap(move(places, dense.device))
    return matrix_on(pattern, Picked(dense if library is NUMPY else array, dense.shape, order))
