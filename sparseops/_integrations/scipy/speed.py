"""Whether our kernels would beat SciPy's on a product that is not small.

Only the operands decide, not the clock or the number of threads, so a call gives the same bits every time.
"""

from typing import Any

import numpy as np

# Multiplications that repay the general path, which narrows 64-bit indices before a product with a matrix.
_REPAYING_NARROWING = 500_000
_NARROWING_ROW_BYTES = 128
# A scatter gains from rows of a whole vector. Narrower ones gain only from long columns, and barely.
_VECTOR_BYTES = 32
_LONG_COLUMN = 12
# We sort each row of a sparse product, and SciPy does not. That is repaid by long rows, or by entries that are reused.
_TERMS_PER_ROW, _TERMS_PER_ENTRY = 48, 2
# We also check every entry, even of rows that are never read.
_CHECKS_PER_TERM = 20
# The items of a dense result that are cleared in the time of one multiplication.
_CLEARED_PER_TERM = 4


def check_sparse(a: Any, b: Any) -> str | None:
    """Why a @ b would be no faster, or None."""
    entries, terms = a.data.size + b.data.size, a.data.size * b.data.size / a.shape[1]
    repays_sorting = terms >= _TERMS_PER_ROW * a.shape[0] or terms >= _TERMS_PER_ENTRY * entries
    return (
        None if repays_sorting and terms * _CHECKS_PER_TERM >= entries else "as fast in SciPy: few terms for each row"
    )


def check_dense(a: Any, x: Any, reflected: bool) -> str | None:
    """Why a @ x, or if `reflected` x @ a, would be no faster, or None."""
    if a.format in ("dia", "bsr"):
        return None
    nnz, summed = a.data.size, a.shape[0 if reflected else -1]
    width, itemsize = x.size // summed, max(a.data.itemsize, x.itemsize)
    scatters = a.format != ("csc" if reflected else "csr")
    if width > 1 and (a.coords[0] if a.format == "coo" else a.indices).itemsize == 8:
        repays = nnz * width >= _REPAYING_NARROWING and (not scatters or width * itemsize >= 2 * _VECTOR_BYTES)
        return None if repays else "as fast in SciPy: int64 indices and few columns"
    is_real_vector = width == 1 and "c" not in (a.data.dtype.kind, x.dtype.kind)
    has_long_columns = a.format != "coo" and nnz >= _LONG_COLUMN * summed
    gains = not scatters or is_real_vector or has_long_columns or width * itemsize >= _VECTOR_BYTES
    return None if gains else "as fast in SciPy: a scatter into few columns"


def check_dense_result(a: Any, b: Any) -> str | None:
    """Why a @ b with a dense result would be no faster, or None."""
    work = a.data.size * b.data.size / a.shape[1] + a.shape[0] * b.shape[1] / _CLEARED_PER_TERM
    return None if work * _CHECKS_PER_TERM >= 8 * (a.data.size + b.data.size) else "as fast: few terms for each entry"


def regroups_left(a: Any, b: Any) -> bool:
    """For a CSR and a CSC matrix: whether converting `a` and the result moves fewer entries than converting `b`."""
    room = b.data.size - a.data.size
    if room <= 0 or a.shape[0] * b.shape[1] <= room:
        return room > 0
    # The result has at most an entry for each term. Where both are grouped by the inner axis, those are soon counted.
    return a.format == "csc" and np.multiply(np.diff(a.indptr), np.diff(b.indptr), dtype=float).sum() <= room


def repays_narrowing(entries: int, x: Any, out: Any) -> bool:
    """Whether a copy of 64-bit indices in 32 bits pays, since only those have kernels with wide vectors."""
    return x.ndim == 2 and out[0].nbytes >= _NARROWING_ROW_BYTES
