"""Each variant of each kernel, on inputs that reach the seams of its work split, against NumPy and SciPy.

Values are small integers, so that sums are exact in any order and in every dtype's accumulator.
"""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import scipy.special

import sparseops as so
from sparseops._backends.cuda import graph as _graph
from sparseops._backends.cuda import memory as _cuda
from sparseops._backends.cuda import rows as _rows
from sparseops._backends.cuda.launch import launch_steps
from sparseops._core.dtypes import COMPLEX, FLOATS, NUMBERS
from sparseops._cuda.array import DeviceArray
from sparseops._ops.call import call
from sparseops._ops.messages import GSPMM_ARGMAX

pytestmark = pytest.mark.cuda

PRODUCTS = (*FLOATS, *COMPLEX, "int64")
SOURCES = 300
# Runs of empty and of short rows, rows around the length at which they are cut, and one across three tiles of mv.
LENGTHS = [0, 0, 1, 63, 64, 65, 128, 129, *[0] * 40, 4000, *[1, 2, 3, 0, 5] * 20, 127, 200, 0]


def gpu(array):
    return so.to_device(array, "cuda")


def host(array):
    return so.to_device(array, "cpu")


def numbers(rng, shape, dtype, low=-3):
    values = rng.integers(low, 4, shape)
    return (values + 1j * rng.integers(low, 4, shape) if dtype in COMPLEX else values).astype(dtype)


def exact(array):
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def assert_rounded_once(result, expected, dtype):
    result = host(result)
    assert result.dtype == dtype
    np.testing.assert_array_equal(exact(result), exact(expected.astype(dtype)))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[np.int32, np.int64])
def skewed(request, rng):
    """A shuffled graph whose destinations have LENGTHS edges, and its kernels' indices in that dtype."""
    destinations = rng.permutation(np.repeat(np.arange(len(LENGTHS)), LENGTHS)).astype(request.param)
    sources = rng.integers(0, SOURCES, destinations.size).astype(request.param)
    graph = so.COO(sources, destinations, shape=(SOURCES, len(LENGTHS))).to("cuda")
    graph._pattern.keep_index_width()
    return graph, sources, destinations


@pytest.mark.parametrize("dtype", PRODUCTS)
@pytest.mark.parametrize("features", [(), (3,), (16,), (37,)])
def test_products_with_long_and_empty_rows(skewed, rng, dtype, features):
    graph, sources, destinations = skewed
    values, x = numbers(rng, sources.size, dtype), numbers(rng, (SOURCES, *features), dtype)
    expected = scipy.sparse.coo_array((exact(values), (destinations, sources)), shape=graph.T.shape) @ exact(x)
    assert_rounded_once(graph.with_data(gpu(values)).T @ gpu(x), expected, dtype)


@pytest.mark.parametrize("lengths", [[0] * 5000, [1] * 896, [1791], [1792, 0], [1790, 1, 1791], [7] * 40_000])
def test_mv_where_rows_meet_the_ends_of_tiles_and_of_the_grid(rng, lengths):
    indptr = np.cumsum([0, *lengths])
    values, x = numbers(rng, indptr[-1], "float32"), numbers(rng, 50, "float32")
    matrix = scipy.sparse.csr_array((values, rng.integers(0, 50, indptr[-1]), indptr), shape=(len(lengths), 50))
    assert_rounded_once(so.mv(so.asparse(matrix).to("cuda"), gpu(x)), matrix @ x, "float32")


@pytest.mark.parametrize("dtype", PRODUCTS)
@pytest.mark.parametrize("depth", [3, 24, 152])
def test_masked_matmul_at_each_group_size(rng, dtype, depth):
    rows, cols = rng.integers(0, 40, (2, 203))
    x, y = numbers(rng, (40, depth), dtype), numbers(rng, (depth, 40), dtype)
    result = so.masked_matmul(gpu(x), gpu(y), so.COO(rows, cols, shape=(40, 40)).to("cuda"))
    assert_rounded_once(result.data, (exact(x) @ exact(y))[rows, cols], dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("lhs", "rhs"), [((3,), (1,)), ((2, 1), (2, 8))])
def test_messages_and_their_reductions(skewed, rng, dtype, lhs, rhs):
    graph, sources, destinations = skewed
    x, w = numbers(rng, (SOURCES, *lhs), dtype), numbers(rng, (sources.size, *rhs), dtype)
    messages = exact(x)[sources] - exact(w)
    assert_rounded_once(so.gsddmm(graph, "sub", gpu(x), gpu(w), "u", "e"), messages, dtype)

    edges = [np.flatnonzero(destinations == node) for node in range(len(LENGTHS))]
    assert_rounded_once(
        so.gspmm(graph, "sub", "sum", gpu(x), gpu(w)), np.array([messages[own].sum(0) for own in edges]), dtype
    )
    first_least = np.array(
        [own[messages[own].argmin(0)] if own.size else np.full(messages.shape[1:], -1) for own in edges]
    )
    least, winners = call(GSPMM_ARGMAX, (graph._pattern,), (gpu(x), gpu(w)), ("sub", "min"))
    np.testing.assert_array_equal(so.to_device(winners, "cpu"), first_least)
    expected = np.where(first_least < 0, 0, np.take_along_axis(messages, first_least, 0))
    np.testing.assert_array_equal(exact(so.to_device(least, "cpu")), expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("op", "rhs"), [("copy_lhs", ()), ("copy_rhs", (8,)), ("mul", (1,)), ("mul", (8,))])
def test_common_messages_keep_the_first_of_ties_zeros_and_nans(rng, dtype, op, rhs):
    destinations = rng.permutation(np.repeat(np.arange(6), [3, 0, 1, 9, 300, 2]))
    sources = rng.integers(0, 50, destinations.size)
    graph, edges = so.COO(sources, destinations, shape=(50, 6)).to("cuda"), np.arange(sources.size)[:, None]
    x, w = numbers(rng, (50, 8), dtype), numbers(rng, (sources.size, *rhs), dtype)
    x[:, 1], x[:, 2], x[::7, 3] = rng.choice([0.0, -0.0], 50), -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        messages = exact(w) if op == "copy_rhs" else exact(x)[sources] * (exact(w) if op == "mul" else 1)
        sums = np.array([messages[destinations == node].sum(0) for node in range(6)])
    operands = None if op == "copy_rhs" else gpu(x), None if op == "copy_lhs" else gpu(w)
    assert_rounded_once(so.gspmm(graph, op, "sum", *operands), sums, dtype)
    for reduce, pick in [("max", np.argmax), ("min", np.argmin)]:
        own = [edges[destinations == node, 0] for node in range(6)]
        first = np.array([each[pick(messages[each], 0)] if each.size else [-1] * 8 for each in own])
        expected = np.where(first < 0, 0, np.take_along_axis(messages, first, 0))
        result, winners = map(host, call(GSPMM_ARGMAX, (graph._pattern,), operands, (op, reduce)))
        np.testing.assert_array_equal(winners, first)
        np.testing.assert_array_equal(exact(result), expected)
        np.testing.assert_array_equal(np.signbit(exact(result))[expected == 0], np.signbit(expected[expected == 0]))


def test_graphs_beyond_32_bit_ids_are_not_reduced_in_packs(monkeypatch):
    graph, x, kernels = so.COO([0, 1, 1], [0, 0, 1], shape=(2, 2)).to("cuda"), gpu(np.ones((2, 4))), []
    monkeypatch.setattr(_graph, "NARROW_IDS", 2)
    monkeypatch.setattr(_rows, "launch_steps", lambda *call: (kernels.append(call[1][0][0]), launch_steps(*call)))
    assert host(so.gspmm(graph, "copy_lhs", "sum", x, None))[:, 0].tolist() == [2, 1]
    assert host(so.attention(graph, x, x, x))[:, 0].tolist() == [1, 1]
    assert kernels == ["gspmm_total_float64", "attention_forward_float64"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("by", [0, 1])
def test_dot_products_of_entries_that_share_either_row(rng, dtype, by):
    ends = np.array([np.repeat(np.arange(9), [1, 4, 0, 3, 2, 9, 1, 1, 6]), rng.integers(0, 9, 27)])
    u, v = ends[::-1] if by else ends
    x, y = numbers(rng, (9, 3, 24), dtype), numbers(rng, (9, 1, 24), dtype)
    result = so.gsddmm(so.COO(u, v, shape=(9, 9)).to("cuda"), "dot", gpu(x), gpu(y))
    assert_rounded_once(result, (exact(x)[u] * exact(y)[v]).sum(-1, keepdims=True), dtype)


def test_attention_with_heads_wider_than_a_warps_packs(rng):
    query, key, value = (numbers(rng, (5, 2, width), "float32") for width in (260, 260, 4))
    u, v = np.nonzero(np.ones((5, 5)))
    result = so.attention(so.COO(u, v, shape=(5, 5)).to("cuda"), gpu(query), gpu(key), gpu(value), scale=1 / 64)
    weights = scipy.special.softmax(np.einsum("vhd,uhd->vhu", exact(query), exact(key)) / 64, -1)
    np.testing.assert_allclose(host(result), np.einsum("vhu,uhw->vhw", weights, exact(value)), 1e-5, 1e-5)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("depth", "width"), [(3, 35), (16, 8)])
def test_softmax_and_attention_across_cut_rows(skewed, rng, dtype, depth, width):
    graph, sources, destinations = skewed
    query, key = numbers(rng, (len(LENGTHS), 2, depth), dtype), numbers(rng, (SOURCES, 2, depth), dtype)
    value, bias = numbers(rng, (SOURCES, 2, width), dtype), numbers(rng, (sources.size, 2), dtype)
    bias[(destinations == LENGTHS.index(4000)) & (np.arange(sources.size) < 2000)] = -np.inf
    scores = (exact(key)[sources] * exact(query)[destinations]).sum(-1) / 8 + exact(bias)
    log_sums, bias_sums = (
        np.array([scipy.special.logsumexp(logits[destinations == node], 0) for node in range(len(LENGTHS))])
        for logits in (scores, exact(bias))
    )
    expected = np.zeros((len(LENGTHS), 2, width))
    np.add.at(expected, destinations, np.exp(scores - log_sums[destinations])[..., None] * exact(value)[sources])

    tolerance = max(float(ml_dtypes.finfo(dtype).eps), 1e-13 if dtype == "float64" else 1e-5)
    result = so.attention(graph, gpu(query), gpu(key), gpu(value), scale=1 / 8, bias=gpu(bias))
    np.testing.assert_allclose(exact(host(result)), expected, tolerance, tolerance)
    weights = host(so.edge_softmax(graph, gpu(bias)))
    np.testing.assert_allclose(
        exact(weights), np.exp(exact(bias) - bias_sums[destinations]), tolerance, tolerance / 1e3
    )


@pytest.mark.parametrize("format", ["coo", "csr", "csc"])
@pytest.mark.parametrize(("longest", "launches"), [(64, 1), (65, 2), (200, 2)])
def test_states_are_merged_only_if_a_row_can_be_cut(rng, monkeypatch, format, longest, launches):
    rows = np.repeat(np.arange(40), [3] * 21 + [longest] + [60] * 18)
    a = scipy.sparse.coo_array((numbers(rng, rows.size, "float32"), (rows, np.arange(rows.size)))).asformat(format)
    matrix, x, steps = so.asparse(a).to("cuda"), numbers(rng, (rows.size, 4), "float32"), []
    monkeypatch.setattr(_rows, "launch_steps", lambda *call: (steps.extend(call[1]), launch_steps(*call)))
    assert_rounded_once(matrix @ gpu(x), a @ x, "float32")
    assert len(steps) == launches


@pytest.mark.parametrize("rows", [1, 256, 257, 70_000])
def test_grouping_is_stable_after_any_number_of_passes(rng, rows):
    row = rng.integers(0, rows, 40_000)
    matrix = so.COO(row, np.arange(row.size), shape=(rows, row.size)).to("cuda").tocsr()
    np.testing.assert_array_equal(host(matrix.indices), np.argsort(row, kind="stable"))
    np.testing.assert_array_equal(np.diff(host(matrix.indptr)), np.bincount(row, minlength=rows))


@pytest.mark.parametrize("source", NUMBERS)
def test_copy_converts_to_every_dtype(rng, source):
    values = numbers(rng, (5, 3), source, low=0)
    for target in COMPLEX if source in COMPLEX else NUMBERS:
        converted = _cuda.from_host(np.zeros((3, 5), target), "cuda:0")
        _cuda.copy(_cuda.from_host(values, "cuda:0").T, converted)
        np.testing.assert_array_equal(_cuda.to_host(converted), exact(values).T.astype(target))


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64", "complex128"])
def test_transposed_copy_with_ragged_tiles(rng, dtype):
    values = rng.integers(-100, 100, (45, 70)).astype(dtype)
    np.testing.assert_array_equal(_cuda.to_host(_cuda.from_host(values, "cuda:0").T), values.T)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_pattern_made_of_device_arrays_is_checked_there(dtype):
    indptr, indices = np.arange(40_001, dtype=dtype), np.arange(40_000, dtype=dtype) % 7
    matrix = so.CSR(gpu(indptr), gpu(indices), shape=(40_000, 7))
    np.testing.assert_array_equal(host(matrix @ gpu(np.arange(7))), indices)
    indices[[20_000, 39_999]] = -1, 7
    with pytest.raises(ValueError, match=r"indices\[20000\] is -1"):
        so.CSR(gpu(indptr), gpu(indices), shape=(40_000, 7))
    indptr[[17_000, 33_000]] = 0
    with pytest.raises(ValueError, match=r"indptr\[16999\] is 16999 and indptr\[17000\] is 0"):
        so.CSR(gpu(indptr), gpu(indices), shape=(40_000, 7))


@pytest.mark.large
def test_offsets_beyond_32_bits_with_32_bit_indices(rng):
    x, step = numbers(rng, (5, 16), "float16"), 2**30 + 16
    memory = _cuda.empty((4 * step + 32,), np.dtype(np.uint8), _cuda.from_host(x, "cuda:0"))
    rows = DeviceArray(memory.memory, memory.pointer, x.shape, (step, 2), x.dtype)
    _cuda.copy(_cuda.from_host(x, "cuda:0"), rows)
    spread, order = rows.library.wrap(rows), np.array([4, 0, 3, 1, 2], np.int32)
    graph = so.COO(order, np.arange(5, dtype=np.int32), shape=(5, 5)).to("cuda")
    assert_rounded_once(graph.T @ spread, x[order], "float16")
    assert_rounded_once(graph.T @ spread[:, 3], x[order, 3], "float16")
    assert_rounded_once(so.gspmm(graph, "copy_lhs", "max", spread, None), x[order], "float16")
    assert_rounded_once(so.gsddmm(graph, "dot", spread, spread), (x[order] * x).sum(1, keepdims=True), "float16")
    assert_rounded_once(so.attention(graph, spread, spread, spread), x[order], "float16")
    assert_rounded_once(so.maximum(spread, spread[::-1, :1]), np.maximum(x, x[::-1, :1]), "float16")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("features", [(), (8,)])
def test_a_bias_is_added_in_the_products_own_launch(rng, launches, dtype, features):
    dense, x, bias = numbers(rng, (5, 6), dtype), numbers(rng, (6, *features), dtype), numbers(rng, features, dtype)
    matrix, operands = so.asparse(dense).to("cuda"), (gpu(x), gpu(bias))
    matrix @ operands[0]
    launches.clear()
    assert_rounded_once(so.addmm(operands[1], matrix, operands[0]), exact(dense) @ exact(x) + exact(bias), dtype)
    assert launches == [f"matmul_{dtype}_vector" if features else f"mv_{dtype}"]
