"""The kernels of graph networks, against NumPy."""

import numpy as np
import pytest

import sparseops as so
from sparseops._ops.call import call
from sparseops._ops.gnn import ADDITIVE_GRADIENTS, ADDITIVE_WEIGHTS, SUM_AT_TIES

SOURCES, DESTINATIONS, SLOPE = 40, 30, 0.25
DTYPES = pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-4), (np.float64, 1e-11)])


def graph(rng, edges, is_sorted=False, is_wide=False):
    """A graph with a hub, and with no edge at the first and last nodes."""
    u, v = rng.integers(1, SOURCES - 1, edges), rng.integers(1, DESTINATIONS - 1, edges)
    v[::3] = 5
    v = np.sort(v) if is_sorted else v
    pattern = so.COO(u, v, shape=(SOURCES, DESTINATIONS))._pattern
    if is_wide:
        pattern.keep_index_width()
    return pattern, u, v


def summed(values, ids, length):
    out = np.zeros((length, *values.shape[1:]))
    np.add.at(out, ids, values)
    return out


SIZES = [(1, 1), (4, 1), (19, 1), (2, 2), (5, 4), (3, 8), (4, 16), (9, 32), (2, 37), (0, 3), (2, 0)]


@DTYPES
@pytest.mark.parametrize("has_edge", [False, True])
@pytest.mark.parametrize(
    ("edges", "is_sorted", "is_wide"),
    [(0, False, False), (60, True, False), (60, False, True), (900, False, False), (1800, True, False)],
)
def test_additive_attention_and_its_gradients(device, edges, is_sorted, is_wide, has_edge, dtype, tolerance):
    for heads, depth in device.pick(SIZES, [(4, 1), (2, 19), (2, 0)] if has_edge else [(3, 2), (0, 3)]):
        check_additive_attention(device, edges, is_sorted, is_wide, heads, depth, has_edge, dtype, tolerance)


def check_additive_attention(device, edges, is_sorted, is_wide, heads, depth, has_edge, dtype, tolerance):
    rng = np.random.default_rng(heads + depth)
    g, u, v = graph(rng, edges, is_sorted, is_wide)
    key, query, edge, (vector,) = (
        rng.standard_normal((length, heads, depth)).astype(dtype) for length in (SOURCES, DESTINATIONS, edges, 1)
    )
    operands, grad = (key, query, edge if has_edge else None, vector), rng.standard_normal((edges, heads)).astype(dtype)
    sums = (key[u] + query[v] + edge * has_edge).astype(float)
    slopes = np.where(sums > 0, 1, SLOPE)
    powers = np.exp((sums * slopes * vector).sum(2))
    weights = powers / summed(powers, v, DESTINATIONS)[v]
    terms = (weights * (grad - summed(weights * grad, v, DESTINATIONS)[v]))[..., None] * slopes
    to_sums = terms * vector
    expected = (
        summed(to_sums, u, SOURCES),
        summed(to_sums, v, DESTINATIONS),
        to_sums if has_edge else [],
        (terms * sums).sum(0),
    )

    found = device.call(ADDITIVE_WEIGHTS, (g,), operands, (SLOPE,))
    np.testing.assert_allclose(found, weights, atol=tolerance)
    for each, reference in zip(
        device.call(ADDITIVE_GRADIENTS, (g,), (*operands, found, grad), (SLOPE,)), expected, strict=True
    ):
        assert each.dtype == dtype
        np.testing.assert_allclose(each, reference, atol=tolerance)


def test_nan_spoils_only_the_weights_of_its_destination(device):
    g = so.COO([0, 1, 1], [0, 0, 1], shape=(2, 2))._pattern
    key = np.array([np.nan, 1]).reshape(2, 1, 1)
    weights = device.call(ADDITIVE_WEIGHTS, (g,), (key, np.ones_like(key), None, np.ones((1, 1))), (SLOPE,))
    np.testing.assert_equal(weights.ravel(), [np.nan, np.nan, 1])


def test_additive_gradients_have_the_same_bits_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    g, before, found = graph(rng, 5000)[0], so.get_num_threads(), []
    key, query, (vector,) = (rng.standard_normal((length, 3, 8)) for length in (SOURCES, DESTINATIONS, 1))
    operands = key, query, None, vector, *rng.random((2, 5000, 3))
    try:
        for threads in (1, 3):
            so.set_num_threads(threads)
            found.append(call(ADDITIVE_GRADIENTS, (g,), operands, (SLOPE,)))
    finally:
        so.set_num_threads(before)
    np.testing.assert_equal(*found)


def test_operands_of_the_wrong_shape_are_refused():
    g, key = graph(np.random.default_rng(0), 9)[0], np.ones((SOURCES, 2, 3))
    with pytest.raises(ValueError, match=r"query must have shape \(30, 2, 3\)"):
        call(ADDITIVE_WEIGHTS, (g,), (key, key, None, key[0]), (SLOPE,))
    with pytest.raises(ValueError, match=r"terms must have shape \(40, 2, 3\)"):
        call(SUM_AT_TIES, (g,), (key, key[:DESTINATIONS], key[1:]))


@DTYPES
@pytest.mark.parametrize("features", [(), (3,), (2, 8), (64,), (83,)])
@pytest.mark.parametrize("edges", [0, 900])
def test_sum_at_ties(device, edges, features, dtype, tolerance):
    rng = np.random.default_rng(1)
    g, u, v = graph(rng, edges)
    sources, destinations = (rng.integers(3, size=(n, *features)).astype(dtype) for n in (SOURCES, DESTINATIONS))
    terms, is_tied = rng.random(sources.shape).astype(dtype), sources[u] == destinations[v]
    np.testing.assert_equal(
        device.call(SUM_AT_TIES, (g,), (sources, destinations, None)), summed(is_tied, v, DESTINATIONS)
    )
    found = device.call(SUM_AT_TIES, (g,), (sources, destinations, terms))
    np.testing.assert_allclose(found, summed(is_tied * terms[u], v, DESTINATIONS), atol=tolerance)
