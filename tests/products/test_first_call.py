"""Products of a SciPy matrix that is passed as it is, in each of the loops that its shape can choose."""

import numpy as np
import pytest
import samples
import scipy.sparse as sp
from samples import FORMATS, Edges, assert_equal, whole

import sparseops as so

DTYPES = ["float32", "float64", "complex64", "complex128", "int64"]


def scipy_matrix(edges, format, data, index_dtype=np.int32):
    a = edges.matrix(format, data, index_dtype).to_scipy()
    for name in ("indptr", "indices") if format != "coo" else ():
        setattr(a, name, getattr(a, name).astype(index_dtype))
    return a


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
def test_rows_in_runs_of_one_length(rng, dtype, index_dtype):
    lengths = rng.permutation([*range(12), *range(1, 10), *range(1, 6), 300])
    lengths = np.repeat(lengths, np.where(lengths > 100, 1, rng.integers(200, 700, lengths.size)))
    row = np.repeat(np.arange(lengths.size), lengths)
    edges = Edges(row, rng.integers(500, size=row.size), (lengths.size, 500))
    data, x = whole(rng, edges.nnz, dtype), whole(rng, 500, dtype)
    x[7] = np.inf
    assert_equal(so.mv(scipy_matrix(edges, "csr", data, index_dtype), x), edges.times(data, x[:, None])[:, 0], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "n", "nnz"), [(60, 900, 4000), (60, 100, 4000), (3000, 100, 4000)])
def test_columns_of_any_length_times_every_width(rng, m, n, nnz, dtype):
    edges = samples.with_hubs(rng, m, n, nnz).ordered_for("csc")
    data = whole(rng, nnz, dtype)
    a = scipy_matrix(edges, "csc", data)
    for width in [*range(1, 10), 15, 16, 17, 24, 31, 32, 33, 48, 49, 64, 65]:
        x = whole(rng, (n, width), dtype)
        assert_equal(so.matmul(a, x), edges.times(data, x), dtype)


@pytest.mark.parametrize(("m", "width"), [(300, 1), (300, 10), (40_000, 10)])
@pytest.mark.parametrize("n", [1000, 100_000])
def test_a_long_scatter_has_the_same_bits_with_any_threads(rng, same_bits_with_any_threads, m, n, width):
    edges = samples.uniform(rng, m, n, 250_000)
    a, x = sp.csc_array((rng.random(edges.nnz), edges[:2]), (m, n)), rng.random((n, width))
    np.testing.assert_allclose(same_bits_with_any_threads(lambda: so.matmul(a, x)), a @ x)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
@pytest.mark.parametrize("m", [40, 3000])
def test_an_index_outside_the_matrix_is_refused_by_every_loop(rng, format, index_dtype, m):
    edges = samples.uniform(rng, m, 50, 3000).ordered_for(format)
    a = scipy_matrix(edges, format, np.ones(3000), index_dtype)
    indices, size = (a.row, m) if format == "coo" else (a.indices, a.shape[format == "csr"])
    for position, bad in [(0, -1), (1500, size), (2999, 2**31 - 1)]:
        good, indices[position] = indices[position], bad
        for shape in [(50,), (50, 2), (50, 8), (50, 100)]:
            with pytest.raises(ValueError, match=rf"\[{position}\] is {bad}"):
                so.matmul(a, np.ones(shape))
        indices[position] = good
