"""Counts and offsets beyond 32 bits. `pytest --large` runs these, in about 7 GB."""

import numpy as np
import pytest
import scipy.sparse

import sparseops as so

pytestmark = pytest.mark.large
ITEMS = 2**31 + 1021
NODES, WIDTH = 2**22 + 64, 512
PLACES = np.array([0, 2**21 + 1, NODES - 2, NODES - 1], np.int32)


def test_elementwise_call_on_more_than_2_31_items():
    x = np.zeros(ITEMS, np.int8)
    x[[0, 2**31 - 1, 2**31, -1]] = 11, 12, 13, 14
    result = so.maximum(x, 1)
    assert result[[0, 1, 2**31 - 1, 2**31, -2, -1]].tolist() == [11, 1, 12, 13, 1, 14]
    assert result.sum(dtype=np.int64) == ITEMS + 46
    so.remainder(x[::-1], 10, out=result)
    assert (result[0], result[-1], result.sum(dtype=np.int64)) == (4, 1, 10)
    x[:-1] = 1
    x[-1] = 0
    with pytest.raises(ZeroDivisionError):
        so.floor_divide(7, x, out=result)
    assert result.sum(dtype=np.int64) == 10


@pytest.mark.parametrize("shape", [(2**16 + 1, 2**15), (2**31 // 3 + 9, 3)])
def test_broadcast_to_more_than_2_31_items(shape):
    column, row = np.resize(np.arange(251, dtype=np.uint8), (shape[0], 1)), np.arange(shape[1]).astype(np.uint8)
    result = so.bitwise_xor(column, row)
    for rows in (slice(5), slice(None, None, shape[0] // 1000), slice(-5, None)):
        np.testing.assert_array_equal(result[rows], column[rows] ^ row)


@pytest.fixture
def tall(rng):
    """An array of more than 2**31 items, of which only the rows in PLACES are ever touched."""
    array = np.zeros((NODES, WIDTH), np.float16)
    array[PLACES] = rng.integers(-2, 3, (4, WIDTH))
    return array


def selection():
    return so.CSR(np.arange(5, dtype=np.int32), PLACES, shape=(4, NODES))


def test_reading_at_an_index_times_width_beyond_2_31(tall):
    a, rows = selection(), tall[PLACES]
    dots = (rows.astype(float) ** 2).sum(1)
    assert a.indices.dtype == np.int32
    direct = scipy.sparse.csr_array((np.ones(4, np.int8), a.indices, a.indptr), a.shape)
    for result in (
        a @ tall,
        so.matmul(direct, tall),
        so.matmul(direct.tocoo(), tall),
        so.gsddmm(a, "copy_rhs", None, tall),
        so.gspmm(a.T, "copy_lhs", "sum", tall, None),
        so.gspmm(a.T, "add", "max", tall, np.zeros(4, np.float16)),
        so.attention(a.T, rows, tall, tall),
    ):
        np.testing.assert_array_equal(result, rows)
    np.testing.assert_array_equal(so.masked_matmul(rows, tall.T, a).data, dots)
    np.testing.assert_array_equal(so.gsddmm(a, "dot", rows, tall)[:, 0], dots)


@pytest.mark.parametrize(
    "spread",
    [
        lambda a, rows: a.T @ rows,
        lambda a, rows: so.gspmm(a, "copy_rhs", "min", None, rows),
        lambda a, rows: so.attention(a, np.zeros((NODES, 1), rows.dtype), rows[:, :1], rows),
    ],
)
def test_writing_at_an_index_times_width_beyond_2_31(tall, spread):
    rows = tall[PLACES]
    result = spread(selection(), rows)
    np.testing.assert_array_equal(result[PLACES], rows)
    assert np.count_nonzero(result.view(np.int16)) == np.count_nonzero(rows)


def test_edge_results_beyond_2_31(rng):
    ends = np.arange(NODES, dtype=np.int32) % 7
    x = rng.integers(-9, 9, (7, WIDTH)).astype(np.float16)
    result = so.gsddmm(so.COO(ends, ends, shape=(7, 7)), "add", x, x)
    np.testing.assert_array_equal(result[PLACES], 2 * x[ends[PLACES]])


def test_columns_beyond_2_31():
    vector = np.zeros(ITEMS, np.float16)
    vector[[5, 2**31, -1]] = 1, 2, 4
    a = so.CSR([0, 1, 3], [2**31, ITEMS - 1, 5], np.float16([1, 10, 100]), shape=(2, ITEMS))
    assert (a @ vector).tolist() == [2, 140]
