import numpy as np
import pytest
import samples
from samples import PRODUCT_DTYPES, assert_equal, whole

import sparseops as so


def check(rng, edges, items, width, dtype):
    edges = edges.ordered_for("csr")
    data, x = whole(rng, edges.nnz, dtype), whole(rng, (items, edges.shape[1], width), dtype)
    a = edges.matrix("csr", data if rng.random() < 0.7 else None, rng.choice([np.int32, np.int64]))
    expected = edges.times(a.data, x)
    assert_equal(a @ x, expected, dtype)
    return a, x, expected


@pytest.mark.parametrize("dtype", PRODUCT_DTYPES, ids=str)
def test_items_of_any_number_and_width(rng, dtype):
    for width in (1, 1, 1, 2, 3, 4, 5, 8, 13, 16, 24, 33, 70):
        a, x, expected = check(rng, samples.any_small(rng), rng.choice([2, 7, 67, 150]), width, dtype)
        for each in samples.disguises(x) if x.size else []:
            assert_equal(a @ each, expected, dtype)
        assert_equal(a @ np.broadcast_to(x[0], x.shape), np.broadcast_to(expected[0], expected.shape), dtype)


@pytest.mark.parametrize(
    ("m", "n", "nnz", "items", "width"),
    [(300, 200, 900, 1500, 1), (3000, 20_000, 40_000, 23, 1), (2, 200_000, 200_000, 7, 2), (900, 900, 9000, 3, 40)],
)
def test_large_stacks_on_any_threads(rng, same_bits_with_any_threads, m, n, nnz, items, width):
    a, x, _ = check(rng, samples.with_hubs(rng, m, n, nnz), items, width, "f4")
    same_bits_with_any_threads(lambda: so.matmul(a, x / 7))


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
@pytest.mark.parametrize(("m", "density"), [(1, 0.5), (7, 0.02), (256, 0.3)])
def test_many_rows_times_a_matrix_with_few_columns(rng, m, density, dtype):
    dense = whole(rng, (2000, m), dtype, 1) * (rng.random((2000, m)) < density)
    a, x, bias = so.asparse(dense), whole(rng, (3, 110, 2000), dtype), whole(rng, m, dtype)
    expected = samples.widened(x) @ samples.widened(dense)
    assert_equal(x @ a, expected, dtype)
    x, expected = x.reshape(330, -1), expected.reshape(330, -1)
    assert_equal(a.T @ x.T, expected.T, dtype)
    assert_equal(so.addmm(bias, x, a, alpha=2), bias + 2 * expected, dtype)
