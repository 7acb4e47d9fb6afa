"""Products with patterns that get tiles or a bitmap: pruned weights, bands and blocks."""

from itertools import cycle

import numpy as np
import pytest
from samples import FLOATS, Edges, assert_close, assert_equal, disguises, whole, widened

import sparseops as so
from sparseops._backends.cpu import product_plans


def pruned(rng, m, n, zeros=0.7):
    return rng.random((m, n)) >= zeros


def window(rng, m, n):
    return abs(np.arange(m)[:, None] * n // m - np.arange(n)) < 60


def shared_columns(rng, m, n):
    """Groups of rows with the same columns, which do not line up with the kernels' blocks, and a few strays."""
    return np.repeat(rng.random((m // 6 + 1, n)) < 0.4, 6, axis=0)[:m] ^ (rng.random((m, n)) < 0.004)


def with_gaps(rng, m, n):
    """Empty rows, an empty strip, an empty band, and full rows."""
    mask = pruned(rng, m, n, 0.4)
    mask[rng.random(m) < 0.1] = mask[64:128] = mask[:, 128:256] = False
    mask[[1, -1]] = True
    return mask


def causal(rng, m, n):
    return np.tri(m, n, n - m, dtype=bool)


def very_sparse(rng, m, n):
    return pruned(rng, 2 * m, 1000, 0.91)


KINDS = [shared_columns, with_gaps, window, pruned, causal, very_sparse]


def matrix_of(mask, data=None, format="csr", **options):
    """The matrix, and its entries' coordinates."""
    row, col = np.nonzero(mask.T)[::-1] if format == "csc" else np.nonzero(mask)
    return Edges(row, col, mask.shape).matrix(format, None if data is None else data[row, col], **options), (row, col)


def has_tiles(a):
    return product_plans.masked_matmul_takes_transposes(a._pattern, 64, np.dtype(np.float32))


# Each kind in single precision, and in one of the other dtypes.
every_kind = pytest.mark.parametrize(
    ("mask", "dtype"),
    [*zip(KINDS, cycle([FLOATS[2]])), *zip(KINDS, cycle([FLOATS[1], FLOATS[3], FLOATS[0]]))],
    indirect=["mask"],
)


@pytest.fixture(params=KINDS)
def mask(request, rng):
    mask = request.param(rng, rng.integers(270, 320), rng.integers(390, 440))
    assert has_tiles(matrix_of(mask)[0])
    return mask


@every_kind
def test_matmul_is_exact_at_every_width(rng, mask, dtype):
    weights = whole(rng, mask.shape, dtype)
    a, dense = matrix_of(mask, weights)[0], widened(weights) * mask
    for width in (1, 2, 3, 5, 8, 11, 16, 17, 31, 40, 64, 65, 150):
        x = whole(rng, (mask.shape[1], width), dtype)
        assert_equal(a @ x, dense @ widened(x), dtype)
    assert_equal(a @ x[:, 0], dense @ widened(x[:, 0]), dtype)
    x = whole(rng, (37, mask.shape[0]), dtype)
    assert_equal(x @ a, widened(x) @ dense, dtype)


@every_kind
def test_masked_matmul_is_exact_at_every_depth_and_order(rng, mask, dtype):
    a, places = matrix_of(mask)
    for depth in (0, 1, 3, 8, 13, 16, 31, 40, 64, 65, 150):
        x, y = whole(rng, (mask.shape[0], depth), dtype), whole(rng, (depth, mask.shape[1]), dtype)
        expected = (widened(x) @ widened(y))[places]
        for order in "CF":
            assert_equal(so.masked_matmul(x.copy(order), y.copy(order), a).data, expected, dtype)


@pytest.mark.parametrize("format", ["csc", "coo"])
def test_other_formats_and_their_transposes_keep_their_entry_order(rng, format):
    mask = pruned(rng, 270, 400)
    weights, x, y = (whole(rng, shape, "f4") for shape in (mask.shape, (270, 20), (20, 400)))
    a, places = matrix_of(mask, weights, format)
    assert has_tiles(a)
    assert has_tiles(a.T)
    assert_equal(a @ y.T, (weights * mask) @ y.T, "f4")
    assert_equal(a.T @ x, (weights * mask).T @ x, "f4")
    assert_equal(so.masked_matmul(x, y, a).data, (x @ y)[places], "f4")
    assert_equal(so.masked_matmul(y.T, x.T, a.T).data, (x @ y)[places], "f4")


@every_kind
def test_an_absent_entry_contributes_nothing(rng, mask, dtype):
    """An infinite value must not reach the results of the entries beside it either."""
    weights, x = np.ones(mask.shape, dtype), np.ones((mask.shape[1], 40), dtype)
    x[[0, 100, -1]], weights[150] = np.array([[np.nan], [np.inf], [np.nan]]), np.inf
    a, (row, col) = matrix_of(mask, weights)
    expected = Edges(row, col, mask.shape).times(weights[row, col], x[:, :1])
    for width in (1, 16, 40):
        assert_equal(a @ x[:, :width], expected.repeat(width, 1), dtype)
    assert_equal(so.masked_matmul(weights[:, :40], x.T, a).data, 40 * widened(weights[row, 0] * x[col, 0]), dtype)


def test_a_stored_zero_times_infinity_is_nan(mask):
    a, x = matrix_of(mask, np.zeros(mask.shape, "f4"))[0], np.zeros((mask.shape[1], 40), "f4")
    x[70] = np.inf
    np.testing.assert_array_equal(np.isnan(a @ x).all(1), mask[:, 70])
    np.testing.assert_array_equal(np.isnan(a @ x[:, 0]), mask[:, 70])


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("width", [(), (40,)])
def test_shared_values_are_read_afresh(rng, format, width):
    mask, x = pruned(rng, 270, 400), whole(rng, (400, *width), "f4")
    pattern, places = matrix_of(mask, format=format)
    a = pattern.with_data(values := np.empty(pattern.nnz, "f4"))
    for _ in range(3):
        weights = whole(rng, mask.shape, "f4")
        values[:] = weights[places]
        assert_equal(a @ x, (weights * mask) @ x, "f4")


@pytest.mark.parametrize("fault", ["unsorted", "duplicate"])
def test_one_irregular_row_is_noticed(rng, fault):
    """The pattern looks fit for tiles, which find out only as they are made."""
    row, col = np.nonzero(pruned(rng, 1500, 400))
    col[3] = col[2] if fault == "duplicate" else 399
    edges, data = Edges(row, col, (1500, 400)), whole(rng, len(row), "f4")
    a, x, y = edges.matrix("csr", data), whole(rng, (400, 20), "f4"), whole(rng, (1500, 20), "f4")
    assert_equal(a @ x, edges.times(data, x), "f4")
    assert_equal(a @ x[:, 0], edges.times(data, x)[:, 0], "f4")
    assert_equal(so.masked_matmul(y, x.T, a).data, (y @ x.T)[row, col], "f4")


@pytest.mark.parametrize("dtype", FLOATS)
def test_mv_is_exact_with_long_gaps_and_rows_of_any_length(rng, dtype):
    """A byte for each entry cannot hold every gap, nor a step backwards."""
    mask = pruned(rng, 90, 1000, 0.85) & (np.arange(1000) < rng.integers(1001, size=(90, 1)))
    mask[::3, 100:400] = mask[5] = mask[7, 1:] = False
    mask[7, 0] = True
    row, col = np.nonzero(mask)
    col[[20, 300]] = 999, col[299]
    edges, data, x = Edges(row, col, mask.shape), whole(rng, len(row), dtype), whole(rng, (1000, 1), dtype)
    a = edges.matrix("csr", data)
    for each in (a, a.with_data(data)):  # Only shared values are read through those bytes.
        assert_equal(each @ x[:, 0], edges.times(data, x)[:, 0], dtype)
    x[0], data[::97] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        assert_equal(a.with_data(data) @ x[:, 0], edges.times(data, x)[:, 0], dtype)


def test_any_layout_stack_and_dtype_of_the_dense_operand(rng):
    mask = pruned(rng, 270, 400)
    weights, stack = whole(rng, mask.shape, "f4"), whole(rng, (3, 400, 21), "f4")
    (a, places), dense, y = matrix_of(mask, weights), weights * mask, whole(rng, (270, 21), "f4")
    for x in (stack, stack[0], stack[..., :1], stack[0, :, 0]):
        for each in (x, *disguises(x)):
            assert_equal(a @ each, dense @ x, "f4")
    for each in disguises(stack[0].T):
        assert_equal(so.masked_matmul(y, each, a).data, (y @ stack[0].T)[places], "f4")
    assert_equal(a @ np.broadcast_to(stack[0, 0], (400, 21)), np.outer(dense.sum(1), stack[0, 0]), "f4")
    assert_equal(a @ (1j * stack[0]), 1j * dense @ stack[0], "c8")
    assert_equal(so.masked_matmul(1j * y, stack[0].T, a).data, 1j * (y @ stack[0].T)[places], "c8")
    assert_equal(a.with_data(None) @ stack[0], widened(mask) @ stack[0], "f4")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [(), (1,), (16,), (70,)])
def test_addmm_is_rounded_once(rng, dtype, width):
    mask = with_gaps(rng, 270, 400)
    weights, x, addend = (whole(rng, shape, dtype) for shape in (mask.shape, (400, *width), (270, *width)))
    a, product = matrix_of(mask, weights)[0], (widened(weights) * mask) @ widened(x)
    for input in (addend, addend[0], addend[..., :1]):
        assert_equal(so.addmm(input, a, x, 3, -2), 3 * widened(input) - 2 * product, dtype)
    expected = widened(addend) + product
    assert_equal(so.addmm(addend, a, x, out=addend), expected, dtype)


@pytest.mark.parametrize("dtype", FLOATS[1:3])
def test_threads_do_not_change_the_bits(rng, same_bits_with_any_threads, dtype):
    mask = pruned(rng, 1700, 400)
    weights, x, y = (rng.standard_normal(shape).astype(dtype) for shape in (mask.shape, (400, 70), (1700, 70)))
    (a, places), dense = matrix_of(mask, weights), widened(weights) * mask
    for each in (x, x[:, 0]):
        assert_close(same_bits_with_any_threads(lambda each=each: a @ each), dense @ widened(each), dtype, 10)
    sampled = same_bits_with_any_threads(lambda: so.masked_matmul(y, x.T, a).data)
    assert_close(sampled, (widened(y) @ widened(x).T)[places], dtype, 10)


def test_earlier_calls_do_not_change_the_bits(rng):
    mask = pruned(rng, 270, 400)
    a, x, y = matrix_of(mask)[0], rng.random((270, 70), "f4"), rng.random((400, 70), "f4")
    first = so.masked_matmul(x, y.T, a).data
    so.masked_matmul(1j * x, y.T, a)
    np.testing.assert_array_equal(so.masked_matmul(x, y.T, a).data, first)


@pytest.mark.parametrize(("shape", "zeros"), [((3000, 4000), 0.98), ((3000, 40), 0.5), ((100, 3000), 0.5)])
def test_scattered_entries_short_rows_and_few_rows_get_no_tiles(rng, shape, zeros):
    assert not has_tiles(matrix_of(pruned(rng, *shape, zeros))[0])
