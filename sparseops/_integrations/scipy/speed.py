"""Whether our kernels would beat SciPy's on a product that is not small.

Only the operands decide, not the clock or the number of threads, so a call gives the same bits every time.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from sparseops._integrations.decision import Small, settings


class _Route(NamedTuple):
    """What a product of a sparse and a dense operand needs in order to gain on one of our kernels."""

    thresholds: float  # The multiple of the threshold that repays our overhead.
    rows_per_entry: float  # With more rows, passing over the result takes most of the time, as it does in SciPy.


_GATHER, _WIDE_GATHER = _Route(1.25, 10), _Route(2.5, 10)  # With indices of 32 and 64 bits.
_SCATTER, _VECTOR_SCATTER = _Route(2.5, 10), _Route(2.5, 0.75)  # A scatter also merges its threads' sums.
_DIAGONALS = _Route(10, 0.5)  # SciPy's loop over diagonals is vectorised, like ours.
_BLOCKS, _TRANSPOSED_BLOCKS = _Route(2.5, 0.5), _Route(15, 0.5)
# Integers need this many times the work of floats, since we multiply them one at a time, as SciPy does.
_INTEGER_FACTOR = 4
# A scatter into rows shorter than a vector gains only from long columns, or if each thread sums a copy of the result.
# A scatter of a complex vector always needs long columns.
_VECTOR_BYTES, _LONG_COLUMN, _COPIED_ENTRIES_PER_ROW, _COPIED_BYTES = 32, 12, 4, 2 << 20
# With fewer columns, transposing a BSR matrix takes most of the time.
_TRANSPOSING_WIDTH = 8
# Each further column of the dense operand costs SciPy this share of the first.
_COLUMN_COST = 0.5
# From this width of a real result, vectors wider than SSE2's repay a copy of the indices in 32 bits.
_NARROWING_ROW_BYTES = 128
# The multiples of the threshold that repay a sparse product's overhead. It takes more if the result has so few items
# that SciPy's sums stay in the L1 cache.
_SPARSE_THRESHOLDS, _CACHED_SPARSE_THRESHOLDS, _CACHED_ITEMS = 5, 16, 20_000
# We sort each row of a sparse product, and SciPy does not. That is repaid by long rows, or by skipping empty ones.
_TERMS_PER_ROW, _SKIPPED_ROWS_PER_ENTRY = 14, 30
# A sparse product checks every entry, even of rows that it never reads. One term repays this many checks.
_CHECKS_PER_TERM = 20
# The terms that repay converting an entry of a COO matrix on the left, or of a BSR matrix on the right.
_COO_TERMS, _BSR_TERMS = 2, 14
# The items of a dense result that are cleared in the time of one multiplication.
_CLEARED_PER_TERM = 4
# A sparse product with a dense result must repay the time of this many checks for each entry.
_DENSE_RESULT_CHECKS = 8


def check_sparse(a: Any, b: Any) -> str | None:
    """Why the product of the sparse matrices `a` and `b` would be no faster than in SciPy, or None."""
    (rows, summed), left, right = a.shape, _entries(a), _entries(b)
    terms, is_cached = left * right / summed, rows * b.shape[1] < _CACHED_ITEMS
    if terms < (_CACHED_SPARSE_THRESHOLDS if is_cached else _SPARSE_THRESHOLDS) * settings.threshold:
        return _barely_large(a.format)
    if terms < _TERMS_PER_ROW * rows and rows < _SKIPPED_ROWS_PER_ENTRY * left:
        return "as fast in SciPy: few terms for each row"
    conversions = _COO_TERMS * left * (a.format == "coo") + _BSR_TERMS * right * (b.format == "bsr")
    if terms * _CHECKS_PER_TERM < left + right or terms < conversions:
        return "as fast in SciPy: few terms for each entry"
    return None


def check_dense(a: Any, x: Any, reflected: bool) -> str | None:
    """Why a @ x, or if `reflected` x @ a, for a sparse `a` and a dense `x`, would be no faster, or None."""
    (rows, summed), entries = a.shape[::-1] if reflected else a.shape, a.data.size
    width = x.size // summed
    row_bytes = width * max(a.data.itemsize, x.itemsize)
    if a.format == "dia":
        route, entries = _DIAGONALS, _entries(a) * a.data.itemsize // 8
    elif a.format == "bsr":
        route = _TRANSPOSED_BLOCKS if reflected else _BLOCKS
    elif a.format == ("csc" if reflected else "csr"):
        route = _GATHER if a.indices.itemsize == 4 else _WIDE_GATHER
    else:
        route = _VECTOR_SCATTER if row_bytes <= 8 and width == 1 else _SCATTER
    kinds = a.data.dtype.kind + x.dtype.kind
    thresholds = route.thresholds * (1 if "f" in kinds or "c" in kinds else _INTEGER_FACTOR)
    if entries * (1 + _COLUMN_COST * (width - 1)) < thresholds * settings.threshold:
        return _barely_large(a.format)
    if rows > entries * (_VECTOR_SCATTER if route is _SCATTER and width == 1 else route).rows_per_entry:
        return "as fast in SciPy: few entries for each row of the result"
    if route is _SCATTER and row_bytes < _VECTOR_BYTES:
        is_copied = entries >= _COPIED_ENTRIES_PER_ROW * rows and rows * row_bytes <= _COPIED_BYTES and width > 1
        has_long_columns = a.format != "coo" and entries >= _LONG_COLUMN * summed
        return None if is_copied or has_long_columns else "as fast in SciPy: a scatter into few columns"
    if route is _TRANSPOSED_BLOCKS and width < _TRANSPOSING_WIDTH:
        return "as fast in SciPy: most of the time goes to transposing the blocks; multiply by a.T, made once"
    if route is _BLOCKS and 3 * np.diff(a.indptr).max() > len(a.data):
        return "as fast in SciPy: one row of blocks has a third of the entries"
    return None


@cache
def _barely_large(format: str) -> Small:
    return Small(f"small: too few multiplications to gain in {format.upper()}")


def _entries(a: Any) -> int:
    """The number of stored entries of `a`, up to as many as its shape holds. A DIA matrix's padding is left out."""
    if a.format != "dia":
        return min(a.data.size, a.shape[0] * a.shape[1])
    ends = np.minimum(a.offsets.astype(np.int64) + a.shape[0], min(a.shape[1], a.data.shape[1]))
    return int(np.maximum(ends - np.maximum(a.offsets, 0), 0).sum())


def check_dense_result(a: Any, b: Any) -> str | None:
    """Why a @ b with a dense result would be no faster, or None."""
    work = a.data.size * b.data.size / a.shape[1] + a.shape[0] * b.shape[1] / _CLEARED_PER_TERM
    checks = _DENSE_RESULT_CHECKS * (a.data.size + b.data.size)
    return None if work * _CHECKS_PER_TERM >= checks else "as fast: few terms for each entry"


def regroups_left(a: Any, b: Any) -> bool:
    """For a CSR and a CSC matrix: whether converting `a` and the result moves fewer entries than converting `b`."""
    room = b.data.size - a.data.size
    if room <= 0 or a.shape[0] * b.shape[1] <= room:
        return room > 0
    # The result has at most an entry for each term. Where both are grouped by the inner axis, those are soon counted.
    return a.format == "csc" and np.multiply(np.diff(a.indptr), np.diff(b.indptr), dtype=float).sum() <= room


def repays_narrowing(out: Any) -> bool:
    """Whether a product with the result `out` gains from a copy of its 64-bit indices in 32 bits."""
    return out.dtype.kind == "c" or (out.ndim == 2 and out[0].nbytes >= _NARROWING_ROW_BYTES)
