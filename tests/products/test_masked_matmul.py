import numpy as np
import pytest
import samples
import scipy.sparse as sp
from samples import FORMATS, PRODUCT_DTYPES, assert_equal, whole, widened

import sparseops as so


def reference(edges, x, y):
    return np.einsum("ek,ek->e", widened(x)[edges.row], widened(y).T[edges.col])


@pytest.mark.parametrize("dtype", PRODUCT_DTYPES, ids=str)
@pytest.mark.parametrize("format", FORMATS)
def test_random_masks_keep_their_format_and_order(device, rng, format, dtype):
    for _ in range(30 if device.name == "cpu" else 4):
        edges, k = samples.any_small(rng).ordered_for(format), rng.choice([0, 1, 3, 8, 16, 33])
        mask = edges.matrix(format, np.full(edges.nnz, np.nan), rng.choice([np.int32, np.int64]))
        x, y = whole(rng, (edges.shape[0], k), dtype), whole(rng, (k, edges.shape[1]), dtype)
        result = device.masked_matmul(x, y, mask)
        assert (type(result), result.shape) == (type(mask), mask.shape)
        assert np.array_equal([result.tocoo().row, result.tocoo().col], edges[:2])
        assert_equal(result.data, reference(edges, x, y), dtype)


@pytest.mark.parametrize("dtype", PRODUCT_DTYPES, ids=str)
@pytest.mark.parametrize("format", FORMATS)
def test_every_depth(device, rng, format, dtype):
    edges = samples.with_hubs(rng, 13, 17, 101).ordered_for(format)
    mask = device.put(edges.matrix(format))
    for k in [*range(1, 132), 257, 602] if device.name == "cpu" else [7, 100]:
        x, y = whole(rng, (13, k), dtype), whole(rng, (17, k), dtype).T
        assert_equal(device.masked_matmul(x, y, mask).data, reference(edges, x, y), dtype)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("structure", [samples.uniform, samples.with_hubs, samples.banded])
def test_large_masks_with_any_threads(rng, same_bits_with_any_threads, structure, format):
    edges = structure(rng, 5000, 6000, 70_000).ordered_for(format)
    mask = edges.matrix(format)
    for k in (16, 50):
        x, y = rng.standard_normal((5000, k), "f4"), rng.standard_normal((6000, k), "f4").T
        result = same_bits_with_any_threads(lambda x=x, y=y: so.masked_matmul(x, y, mask).data)
        samples.assert_close(result, reference(edges, x, y), "f4", scale=10)
        samples.assert_close(so.masked_matmul(y.T, x.T, mask.T).data, reference(edges, x, y), "f4", scale=10)


def test_operands_of_any_layout(rng):
    edges = samples.uniform(rng, 30, 40, 200)
    x, y = whole(rng, (30, 21), "f4"), whole(rng, (21, 40), "f4")
    for left in samples.disguises(x):
        for right in samples.disguises(y):
            assert_equal(so.masked_matmul(left, right, edges.matrix("coo")).data, reference(edges, x, y), "f4")


@pytest.mark.parametrize("k", [3, 16, 21, 100])
def test_infinity_and_nan_stay_in_their_row_and_column(device, rng, k):
    edges = samples.uniform(rng, 9, 9, 120).ordered_for("csr")
    x, y = whole(rng, (9, k), "f4"), whole(rng, (9, k), "f4").T
    x[2, 0], x[4, -1], y[k // 2, 3], y[0, 7] = np.inf, -np.inf, np.inf, np.nan
    assert_equal(device.masked_matmul(x, y, edges.matrix("csr")).data, reference(edges, x, y), "f4")


@pytest.mark.parametrize("format", [*FORMATS, "lil", "dok"])
@pytest.mark.parametrize("kind", [sp.coo_array, sp.coo_matrix])
def test_scipy_in_scipy_out(rng, kind, format):
    present = rng.random((6, 8)) < 0.4
    mask, x, y = kind(present).asformat(format), whole(rng, (6, 3), "f8"), whole(rng, (3, 8), "f8")
    result = so.masked_matmul(x, y, mask)
    assert type(result) is type(mask)
    assert_equal(result.toarray(), x @ y * present, "f8")


def test_the_product_is_never_formed():
    n = 1_000_000
    mask = so.COO([0, n - 1], [n - 1, 5], shape=(n, n))
    x = np.arange(n, dtype="f8")[:, None]
    assert so.masked_matmul(x, x.T, mask).data.tolist() == [0, (n - 1) * 5]


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [((2, 4), (5, 3), "x and y must have shapes"), ((2,), (3,), "x and y must"), ((3, 4), (4, 3), "mask must have")],
)
def test_wrong_shapes_are_named(device, x, y, message):
    with pytest.raises(ValueError, match=message):
        device.masked_matmul(np.ones(x), np.ones(y), so.COO([0], [1], shape=(2, 3)))


@pytest.mark.parametrize("indices", [[], [2, 0], [2, 0, 2]])
def test_the_blocks_of_a_bsr_mask_keep_their_order_and_stay_apart(rng, indices):
    count = len(indices)
    mask = sp.bsr_array((np.ones((count, 2, 3)), np.array(indices, int), [0, 0, count]), shape=(4, 9))
    x, y = whole(rng, (4, 5), "f8"), whole(rng, (5, 9), "f8")
    result = so.masked_matmul(x, y, mask)
    assert (result.format, result.blocksize, result.indices.tolist()) == ("bsr", (2, 3), indices)
    assert result.data.tolist() == [(x @ y)[2:, 3 * i : 3 * i + 3].tolist() for i in indices]
