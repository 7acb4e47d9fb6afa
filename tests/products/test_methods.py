import pickle
from copy import deepcopy

import ml_dtypes
import numpy as np
import pytest
import samples
from samples import FORMATS, PRODUCT_DTYPES, assert_equal, whole, widened

import sparseops as so


def case(rng, dtype):
    format = rng.choice(FORMATS)
    edges = samples.any_small(rng).ordered_for(format)
    data = whole(rng, edges.nnz, dtype)
    return edges.matrix(format, data), edges.times(data, np.eye(edges.shape[1], dtype=int))


def one(value, dtype):
    return so.COO([0], [0], np.array([value], dtype), shape=(1, 2))


@pytest.mark.parametrize("dtype", [*PRODUCT_DTYPES, np.dtype("i1"), np.dtype("?")], ids=str)
def test_sums(device, rng, dtype):
    summed = np.dtype("i8") if dtype.kind in "ib" else dtype
    for _ in range(15):
        a, dense = case(rng, dtype)
        a = device.put(a)
        for axis in (None, 0, 1, -1, (0, 1)):
            assert_equal(np.asarray(device.get(a.sum(axis))), np.asarray(dense.sum(axis)), summed)
        assert_equal(device.get(a.diagonal()), dense.diagonal(), summed)
        assert_equal(np.asarray(device.get(a.T.trace())), np.asarray(dense.trace()), summed)


def test_a_pattern_counts_as_ones():
    a = so.COO([0, 0, 1], [0, 0, 2], shape=(2, 3))
    assert (a.ndim, a.sum(), a.trace(), a.sum(1).tolist(), a.diagonal().tolist()) == (2, 3, 2, [2, 1], [2, 0])
    assert_equal((-a / 2).data, np.full(3, -0.5), "f8")
    assert_equal(a.astype("i1").data, np.ones(3), "i1")
    assert a.conj().dtype is None


def test_entries_off_the_diagonal_do_not_reach_it():
    a = so.COO([0, 0, 1], [0, 1, 0], [2, np.nan, np.inf], shape=(2, 2))
    assert (a.diagonal().tolist(), a.trace()) == ([2, 0], 2)


@pytest.mark.parametrize("dtype", PRODUCT_DTYPES, ids=str)
def test_multiples_keep_the_format_and_the_order(device, rng, dtype):
    for _ in range(5):
        original, dense = case(rng, dtype)
        a, data = device.put(original), widened(original.data)
        for result, expected in [(3 * a, 3 * data), (a.dot(-2), -2 * data), (-a, -data), (a.conj(), data.conj())]:
            assert (type(result), result.shape, result.device) == (type(a), a.shape, a.device)
            assert_equal(device.get(result).data, expected, dtype)
        assert_equal(device.get(a / 4).data, data / 4, "f8" if dtype.kind == "i" else dtype)
        assert_equal(device.get(a.astype(np.complex64)).data, data, "c8")
        x = whole(rng, a.shape[1], dtype)
        assert_equal(device.get((a * 2).dot(device.put(x))), 2 * dense @ widened(x), dtype)


@pytest.mark.parametrize("scalar", [True, 2, 0.5, 2j, np.int8(2), np.float32(2), np.float64(2), np.array(2.0)])
@pytest.mark.parametrize("dtype", ["?", "i1", "i4", "f2", "f4", "c8"])
def test_scalars_promote_as_in_numpy(dtype, scalar):
    a = one(1, dtype)
    for result, expected in [(scalar * a, scalar * a.data), (a * scalar, a.data * scalar)]:
        assert_equal(result.data, expected, expected.dtype)


@pytest.mark.parametrize(("dtype", "scalar"), [("i1", 300), ("u1", -1), ("i8", 2**63), ("u8", 2**64)])
def test_an_integer_that_does_not_fit_the_values_is_refused(dtype, scalar):
    with pytest.raises(ValueError, match=f"scalar must fit {np.dtype(dtype)}"):
        one(1, dtype) * scalar


def test_an_integer_scales_tensor_values_as_it_does_arrays():
    torch, pattern = pytest.importorskip("torch"), so.COO([0], [0], shape=(1, 1))
    with pytest.raises(ValueError, match="scalar must fit int8"):
        pattern.with_data(torch.ones(1, dtype=torch.int8)) * 300
    assert (pattern.with_data(torch.ones(1)) * 2**70).data.tolist() == [2.0**70]


def test_half_precision_is_scaled_in_float32():
    assert (one(0.25, "f2") * 1e5).data.tolist() == [np.float16(25_000)]
    assert (one(3, "f4").astype("bfloat16") / 2).dtype == ml_dtypes.bfloat16


def test_a_multiple_is_a_copy():
    values = np.ones(1)
    a = so.COO([0], [0], shape=(1, 1)).with_data(values)
    copies = a.astype("f8"), a.conj(), 1 * a
    values[0] = 5
    assert [each.sum() for each in (a, *copies)] == [5, 1, 1, 1]


def test_what_is_refused():
    a = one(1, "?")
    for error, message, call in [
        (TypeError, "cannot be negated", lambda: -a),
        (TypeError, "dtype must be one of", lambda: a.astype("U3")),
        (TypeError, "axis must be", lambda: a.sum(0.5)),
        (ValueError, "axis 2 is out of bounds", lambda: a.sum(2)),
        (TypeError, "unsupported operand", lambda: a * a),
        (TypeError, "unsupported operand", lambda: a - a),
        (TypeError, "unsupported operand", lambda: 1 / a),
        (TypeError, "unsupported operand", lambda: np.ones(2) * a),
        (ValueError, r"2-D array, but it has shape \(3,\)", lambda: so.asparse(np.ones(3))),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("dtype", "values", "total", "result"),
    [
        ("u1", [200, 100], 300, "i8"),
        ("u1", [200, 55], 255, "u1"),
        ("i1", [-100, -100], -200, "i8"),
        ("i4", [2**31 - 1, 1], 2**31, "i8"),
        ("?", [1, 1], 2, "i8"),
        ("?", [1, 0], 1, "?"),
    ],
)
def test_toarray_sums_integer_duplicates_as_products_do(format, dtype, values, total, result):
    a = samples.Edges(np.zeros(2), np.zeros(2), (1, 1)).matrix(format, np.array(values, dtype))
    assert (a.toarray().tolist(), a.toarray().dtype) == ([[total]], result)
    assert (a @ np.ones(1, dtype)).tolist() == [total]


@pytest.mark.parametrize("dtype", [*PRODUCT_DTYPES, np.dtype("?")], ids=str)
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (9, 14)])
def test_a_dense_array_becomes_its_nonzeros(device, rng, shape, dtype):
    dense = whole(rng, shape, dtype, 1)
    for each in samples.disguises(dense) if dense.size else [dense]:
        a = device.asparse(each)
        assert (type(a), a.shape, a.dtype) == (so.CSR, shape, dtype)
        np.testing.assert_array_equal((a.tocoo().row, a.indices), np.nonzero(dense))
        assert_equal(a.data, dense[np.nonzero(dense)], dtype)


def test_nan_is_an_entry_and_negative_zero_is_not():
    assert so.asparse([[-0.0, np.nan]]).indices.tolist() == [1]


def test_a_dense_array_is_shared_only_if_asked():
    dense = np.array([[1.0, 0], [2, 3]])
    copied, shared = so.asparse(dense), so.asparse(dense, copy=False)
    converted, stored = shared.T.tocsr(), [pickle.loads(pickle.dumps((dense, shared.T))), deepcopy((dense, shared.T))]
    dense *= 2
    assert [each.data.tolist() for each in (copied, shared, converted)] == [[1, 2, 3], [2, 4, 6], [2, 4, 6]]
    for array, matrix in stored:
        array *= 3
        assert (matrix @ np.ones(2)).tolist() == [9, 9]
    dense.shape = (4, 1)
    with pytest.raises(ValueError, match="asparse"):
        shared.sum()
