"""SciPy's matrices passed directly, in the formats and dtypes that kernels read without converting them."""

import numpy as np
import pytest
import samples
import scipy.sparse as sp
from samples import assert_equal, whole, widened

import sparseops as so

DTYPES = ["float32", "float64", "complex64", "complex128", "int64", "int8"]
COLUMNS = [(), (1,), (3,), (16,), (83,)]


def diagonals(rng, dtype, size):
    """A DIA matrix. Some diagonals lie outside it, and they may be shorter or longer than it."""
    m, n, length = rng.integers(1, size, 3)
    offsets = rng.choice(np.arange(-size - 4, size + 4), rng.integers(9), replace=False)
    return sp.dia_array((whole(rng, (len(offsets), length), dtype), offsets), shape=(m, n))


def blocks(rng, dtype, size):
    """A BSR matrix with unsorted blocks, duplicates and empty rows."""
    height, width = rng.choice([1, 2, 3, 4, 7, 19], 2)
    m, n = (1 + rng.integers(size) // each for each in (height, width))
    pattern = samples.uniform(rng, m, n, rng.integers(3 * m)).ordered_for("csr").matrix("csr")
    a = sp.bsr_array((m * height, n * width), dtype=dtype, blocksize=(height, width))
    a.data, index = whole(rng, (pattern.nnz, height, width), dtype), rng.choice([np.int32, np.int64])
    a.indptr, a.indices = pattern.indptr.astype(index), pattern.indices.astype(index)
    return a


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("make", [diagonals, blocks])
def test_any_shape_on_either_side(rng, make, dtype):
    for size in [5, 70] * 15 + [6000] * 4:
        a, columns = make(rng, dtype, size), COLUMNS[rng.integers(5)]
        x, y = whole(rng, (a.shape[1], *columns), dtype), whole(rng, (*columns, a.shape[0]), dtype)
        csr, result = a.tocsr(), "int64" if dtype == "int8" else dtype
        assert_equal(so.matmul(a, x), csr @ widened(x), result)
        assert_equal(so.matmul(y, a), (csr.T @ widened(y).T).T, result)


@pytest.mark.parametrize("format", ["dia", "bsr"])
def test_bits_do_not_depend_on_threads_or_on_out(rng, same_bits_with_any_threads, format):
    a = sp.diags_array(rng.random((5, 30_000)), offsets=range(5), shape=(30_000, 30_004)).asformat(format)
    x = rng.random(30_004)
    result, out = same_bits_with_any_threads(lambda: so.mv(a, x)), x[:30_000][::-1]
    assert so.mv(a, x, out=out) is out
    assert out.tobytes() == result.tobytes()


@pytest.mark.parametrize("columns", COLUMNS)
@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_a_zero_on_a_diagonal_is_no_entry_but_one_in_a_block_is(dtype, columns):
    dense, x = np.diag([0, 2]).astype(dtype), np.ones((2, *columns), dtype)
    x[0] = np.inf
    assert (so.matmul(sp.dia_array(dense), x).T == [0, 2]).all()
    assert np.isnan(so.matmul(sp.bsr_array(dense, blocksize=(2, 2)), x)).all()


@pytest.mark.parametrize("stored", [">f8", ">i4", ">c8", "f2", "?"])
@pytest.mark.parametrize("format", ["dia", "bsr", "csr", "coo"])
def test_values_that_scipy_itself_cannot_convert(format, stored):
    a = sp.eye_array(2, 3, k=1).asformat(format)
    a.data = a.data.astype(stored)
    x, dtype = np.float16([1, 2, 3]), np.result_type(stored, "f2")
    assert so.mv(a, np.int8(x)).tolist() == [2, 3]
    for result in (so.matmul(a, x), so.asparse(a) @ x):
        assert_equal(result, np.array([2, 3]), dtype)
    assert_equal(so.matmul(x[:2], a), np.array([0, 1, 2]), dtype)
    assert so.asparse(a, copy=False).dtype == np.dtype(stored).newbyteorder("=")


@pytest.mark.parametrize(
    ("format", "name", "value"),
    [
        ("dia", "offsets", [0, 1]),
        ("bsr", "indices", [0, 2]),
        ("bsr", "indices", [-1, 0]),
        ("bsr", "indptr", [0, 3, 2]),
        ("bsr", "indptr", [0, 1, 3]),
        ("bsr", "indptr", [0, 2]),
    ],
)
def test_a_broken_matrix_is_refused(format, name, value):
    a, out = sp.dia_array(np.eye(4)) if format == "dia" else sp.bsr_array(np.eye(4), blocksize=(2, 2)), np.zeros(4)
    setattr(a, name, np.int32(value))
    for pair in [(a, np.ones(4)), (np.ones(4), a)]:
        with pytest.raises(ValueError, match=r"offsets has shape|not a valid BSR"):
            so.matmul(*pair, out=out)
    assert not out.any()


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", ">i4"])
@pytest.mark.parametrize("format", samples.FORMATS)
def test_integers_of_every_width_times_a_vector(rng, format, dtype):
    edges = samples.with_hubs(rng, 5000, 900, 30_000).ordered_for(format)
    data, x = (rng.integers(-(2**63), 2**63, size).astype(dtype) for size in (edges.nnz, 900))
    expected = edges.times(data.astype("i8"), x.astype("i8")[:, None])[:, 0]
    a = edges.matrix(format, data)
    direct = a.to_scipy()
    direct.data = data
    for matrix in (direct, a, a, a.with_data(data)):
        assert_equal(so.mv(matrix, x), expected, "i8")
    assert_equal(so.mv(direct, np.repeat(x, 2)[::2]), expected, "i8")
