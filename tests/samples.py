"""Seeded patterns and operands for the product and graph tests.

Operands are mostly small whole numbers. Their sums are exact in any order, so results can be compared exactly.
"""

from typing import NamedTuple

import ml_dtypes
import numpy as np

import sparseops as so

FORMATS = ("csr", "csc", "coo")
FLOATS = [np.dtype(t) for t in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
PRODUCT_DTYPES = [*FLOATS, *map(np.dtype, (np.complex64, np.complex128, np.int64))]


class Edges(NamedTuple):
    row: np.ndarray
    col: np.ndarray
    shape: tuple

    @property
    def nnz(self):
        return len(self.row)

    def ordered_for(self, format):
        """The same edges in an order that the format can store. Within a row or column they stay unsorted."""
        order = slice(None) if format == "coo" else np.argsort(self[format == "csc"], kind="stable")
        return Edges(self.row[order], self.col[order], self.shape)

    def matrix(self, format, data=None, index_dtype=np.int32, **options):
        """Our matrix of these edges, which must come from `ordered_for` with the same format."""
        first, second = (self.col, self.row) if format == "csc" else (self.row, self.col)
        if format != "coo":
            first = np.searchsorted(first, np.arange(self.shape[format == "csc"] + 1))
        kind = getattr(so, format.upper())
        return kind(first.astype(index_dtype), second.astype(index_dtype), data, shape=self.shape, **options)

    def times(self, data, x):
        """The matrix times x (..., n, k), entry by entry in double precision."""
        data, x = widened(np.ones(self.nnz, x.dtype) if data is None else data), widened(x)
        out = np.zeros((self.shape[0], *x.shape[:-2], x.shape[-1]), np.result_type(data, x))
        with np.errstate(invalid="ignore"):
            np.add.at(out, self.row, np.moveaxis(data[:, None] * x[..., self.col, :], -2, 0))
        return np.moveaxis(out, 0, -2)


def uniform(rng, m, n, nnz):
    """Unsorted edges, with duplicates and empty rows by chance."""
    nnz = nnz if m and n else 0
    return Edges(rng.integers(max(m, 1), size=nnz), rng.integers(max(n, 1), size=nnz), (m, n))


def with_hubs(rng, m, n, nnz):
    """Edges of which one row and one column each hold over half."""
    row, col, shape = uniform(rng, m, n, nnz)
    row[rng.random(nnz) < 0.6], col[rng.random(nnz) < 0.6] = m // 3, n // 2
    return Edges(row, col, shape)


def banded(rng, m, n, nnz):
    """Diagonals with gaps, in sorted order."""
    offsets = np.sort(rng.choice(np.arange(-40, 41), min(max(nnz // m, 1), 81), replace=False))
    row, col = np.repeat(np.arange(m), len(offsets)), np.add.outer(np.arange(m), offsets).ravel()
    keep = (col >= 0) & (col < n) & (rng.random(row.size) < 0.97)
    return Edges(row[keep], col[keep], (m, n))


def blocks(rng, m, n, nnz):
    """Runs of 24 rows that share most of their columns, in sorted order."""
    mask = np.repeat(rng.random((m // 24 + 1, n)) < nnz / (m * n), 24, axis=0)[:m]
    return Edges(*np.nonzero(mask & (rng.random((m, n)) < 0.95)), (m, n))


def any_small(rng):
    m, n = rng.choice([0, 1, 2, 7, 33, 70], 2, p=[0.05, 0.1, 0.1, 0.2, 0.3, 0.25])
    kind = [uniform, with_hubs, banded, blocks][rng.integers(4)] if m and n else uniform
    return kind(rng, int(m), int(n), int(rng.choice([0, 3, 60, 400])))


def whole(rng, shape, dtype, limit=4):
    values = rng.integers(-limit, limit + 1, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.integers(-limit, limit + 1, shape)
    return np.asarray(values).astype(dtype)


def widened(array):
    return array.astype({"c": np.complex128, "i": np.int64}.get(array.dtype.kind, np.float64))


def assert_equal(result, expected, dtype):
    """Assert that `result` is the exact `expected`, rounded once to `dtype`."""
    assert (result.dtype, result.shape) == (dtype, expected.shape)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(widened(result), widened(expected.astype(dtype)))


def assert_close(result, expected, dtype, scale=1):
    assert (result.dtype, result.shape) == (dtype, expected.shape)
    tolerance = float(ml_dtypes.finfo(dtype).eps) * (1 if result.itemsize == 2 else 32)
    np.testing.assert_allclose(widened(result), expected, rtol=tolerance, atol=tolerance * scale)


def disguises(array):
    """The same values in other layouts."""
    yield np.asfortranarray(array)
    yield np.flip(np.flip(array).copy())
    yield np.repeat(array, 2, axis=-1)[..., ::2]
    yield np.repeat(array, 3, axis=0)[::3]
    if array.dtype.kind != "V":
        yield array.astype(array.dtype.newbyteorder())
    yield np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
