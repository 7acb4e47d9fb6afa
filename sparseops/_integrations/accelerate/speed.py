"""Whether our kernels would beat SciPy's on a product that is not small.

Only the operands decide, not the clock or the number of threads, so a call gives the same bits every time.
"""

from typing import Any

import numpy as np

# Multiplications that repay the general path, which narrows 64-bit indices before a product with a matrix.
_REPAYING_NARROWING = 500_000
# A scatter gains from rows of a whole vector. Narrower ones gain only from long columns, and barely.
_VECTOR_BYTES = 32
_LONG_COLUMN = 12
# We sort each row of a sparse product, and SciPy does not. That is repaid by long rows, or by entries that are reused.
_TERMS_PER_ROW, _TERMS_PER_ENTRY = 48, 2
# We also check every entry, even of rows that are never read.
_CHECKS_PER_TERM = 20


def is_faster(a: Any, other: Any, reflected: bool) -> bool:
    """For a @ other, or if `reflected` for other @ a."""
    nnz, summed = a.data.size, max(a.shape[0 if reflected else -1], 1)
    terms = nnz * other.size / summed
    if type(other) is not np.ndarray:
        entries = nnz + other.size
        repays_sorting = terms >= _TERMS_PER_ROW * a.shape[0] or terms >= _TERMS_PER_ENTRY * entries
        return repays_sorting and terms * _CHECKS_PER_TERM >= entries
    width, itemsize = other.size // summed, max(a.data.itemsize, other.itemsize)
    scatters = a.format != ("csc" if reflected else "csr")
    if width > 1 and (a.coords[0] if a.format == "coo" else a.indices).itemsize == 8:
        return terms >= _REPAYING_NARROWING and (not scatters or width * itemsize >= 2 * _VECTOR_BYTES)
    is_real_vector = width == 1 and "c" not in (a.data.dtype.kind, other.dtype.kind)
    has_long_columns = a.format != "coo" and nnz >= _LONG_COLUMN * summed
    return not scatters or is_real_vector or has_long_columns or width * itemsize >= _VECTOR_BYTES
