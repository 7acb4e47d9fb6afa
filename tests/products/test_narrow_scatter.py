"""Products of SciPy's CSC and COO matrices whose threads each sum a copy of the result, or a range of one."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparseops as so


def in_columns(rng, rows, length, nnz, dtype):
    """Unsorted columns of one length, with duplicates."""
    arrays = (9 * rng.random(nnz)).astype(dtype), rng.integers(rows, size=nnz), np.arange(0, nnz + 1, length)
    return sp.csc_array(arrays, (rows, nnz // length))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "int64"])
@pytest.mark.parametrize("format", ["csc", "coo"])
@pytest.mark.parametrize(("rows", "length"), [(3, 1), (3, 30), (5000, 3), (5000, 30), (20_000, 1500)])
def test_it_is_right_and_the_same_with_any_threads(rng, same_bits_with_any_threads, rows, length, format, dtype):
    a = in_columns(rng, rows, length, 30_000, dtype).asformat(format)
    for width in (2, 3, 8, 21):
        x = (9 * rng.random((a.shape[1], width))).astype(dtype)
        result = same_bits_with_any_threads(lambda x=x: so.matmul(a, x))
        np.testing.assert_allclose(result, a.astype(complex) @ x, rtol=1e-4)


@pytest.mark.parametrize("width", [2, 4, 8, 16, 40])
def test_nans_of_both_signs_leave_the_same_bits_on_any_number_of_threads(rng, same_bits_with_any_threads, width):
    a = in_columns(rng, 5000, 30, 30_000, "f4")
    x = rng.random((a.shape[1], width), np.float32)
    for array in (a.data, x.reshape(-1)):
        array[::23] = rng.choice([np.nan, -np.nan, np.inf, -np.inf], array[::23].size)
    np.testing.assert_allclose(same_bits_with_any_threads(lambda: so.matmul(a, x)), a @ x, rtol=1e-5)


def test_a_long_product_with_a_vector(rng, same_bits_with_any_threads):
    """It has enough entries for more copies than its density alone would give."""
    a, x = in_columns(rng, 60_001, 30, 600_000, "f4"), rng.random(20_000, np.float32)
    np.testing.assert_allclose(same_bits_with_any_threads(lambda: so.mv(a, x)), a.astype("f8") @ x, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize(("rows", "width", "nnz"), [(40_000, 3, 30_000), (30_000, 5, 150_000), (300_001, 1, 60_000)])
def test_addmm_rounds_alike_wherever_a_range_of_rows_ends(rng, same_bits_with_any_threads, rows, width, nnz, dtype):
    a = in_columns(rng, rows, 30, nnz, dtype)
    x, term = (rng.random((n, width)).astype(dtype) for n in a.shape[::-1])
    alpha, beta = (0.3 + 0.1j, 0.7 - 0.2j) if dtype[0] == "c" else (0.3, 0.7)
    result = same_bits_with_any_threads(lambda: so.addmm(term, a, x, alpha=alpha, beta=beta))
    np.testing.assert_allclose(result, beta * term + alpha * (a @ x), rtol=1e-5)
