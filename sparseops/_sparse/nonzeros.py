"""The matrix of a dense array's non-zeros."""

from typing import Any

from sparseops._adapters.dense import as_dense, library_of, require_untraced
from sparseops._adapters.numpy import NUMPY
from sparseops._backends.dispatch import backend_of
from sparseops._sparse.matrix import matrix_on
from sparseops._sparse.pattern import Entries, Pattern
from sparseops._sparse.selection import Selection
from sparseops._sparse.values import Shared, values_from


def nonzeros_of(array: object, *, copy: bool) -> Any:
    """The non-zeros of a 2-D array, as a CSR matrix with sorted rows. NaN counts as a non-zero."""
    require_untraced(array, "a")
    library, dense = library_of(array), as_dense(array, "a")
    if dense.ndim != 2:
        raise ValueError(f"a must be a sparse matrix or a 2-D array, but it has shape {dense.shape}")
    indptr, indices, values, places = backend_of(dense.device).entries.nonzeros(dense)
    pattern = Pattern(Entries((indptr, indices), (dense.shape[0], dense.shape[1]), compressed=True, kept=True))
    if copy and not library.is_trainable(array):
        return matrix_on(pattern, values_from(library.wrap(values), pattern, copy=True))
    if not library.pickles:
        raise ValueError(f"copy must be True for a dense {type(array).__name__}, whose non-zeros cannot be shared")
    return matrix_on(pattern, Shared(dense if library is NUMPY else array, Selection.at(places, dense.shape, library)))
