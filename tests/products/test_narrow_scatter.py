"""Products of SciPy's CSC and COO matrices whose threads each sum a copy of the result."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparseops as so


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "int64"])
@pytest.mark.parametrize("format", ["csc", "coo"])
@pytest.mark.parametrize(("rows", "length"), [(3, 1), (3, 30), (5000, 3), (5000, 30)])
def test_it_is_right_and_the_same_on_any_number_of_threads(rows, length, format, dtype, rng):
    nnz, before = 30_000, so.get_num_threads()
    arrays = (9 * rng.random(nnz)).astype(dtype), rng.integers(rows, size=nnz), np.arange(0, nnz + 1, length)
    a = sp.csc_array(arrays, (rows, nnz // length)).asformat(format)
    for width in (2, 3, 8, 21):
        x, results = (9 * rng.random((a.shape[1], width))).astype(dtype), []
        try:
            for threads in (1, 2, 5):
                so.set_num_threads(threads)
                results.append(so.matmul(a, x))
        finally:
            so.set_num_threads(before)
        np.testing.assert_allclose(results[0], a.astype(complex) @ x, rtol=1e-4)
        assert all(each.tobytes() == results[0].tobytes() for each in results)
