"""Short cuts for NumPy operands on the CPU: on a small matrix, the general path's checks outlast the product.

Each returns None, having done nothing, unless everything is plainly in order. Errors come from the general path.
"""

from functools import lru_cache

from sparseops._backend import Dense
from sparseops._backends.cpu.products import plain_masked_matmul, plain_product
from sparseops._libraries import Array
from sparseops._matrix import Matrix, SparseLike
from sparseops._values import Values


def quick_product(a: SparseLike, x: Dense, out: Array | None) -> Dense | None:
    """a @ x."""
    if isinstance(a, Matrix):
        ready = a._values.ready[a._flip]
        return None if ready is None else ready.times(x, out)
    kind: type = type(a)
    by_column = _is_scipy_csc(kind)
    if by_column is None or out is not None:
        return None
    return plain_product(a.indptr, a.indices, a.data, a.shape, by_column, x)


@lru_cache(16)
def _is_scipy_csc(kind: type) -> bool | None:
    """True for SciPy's CSC classes, False for its CSR classes, and otherwise None."""
    names = {"csr_array": False, "csr_matrix": False, "csc_array": True, "csc_matrix": True}
    return names.get(kind.__name__) if kind.__module__.startswith("scipy.sparse.") else None


def quick_masked_matmul(x: Dense, y: Dense, mask: SparseLike) -> Matrix | None:
    """x @ y at the entries of one of our matrices."""
    if not isinstance(mask, Matrix) or mask._device != "cpu" or mask._pattern.sorted_entries():
        return None
    values = Values(mask._pattern, mask._values.pattern_handle)
    values.shared = plain_masked_matmul(x, y, mask._shape, mask._ids(0), mask._ids(1))
    return None if values.shared is None else mask._sibling(type(mask), mask._flip, values)
