import graph_reference as reference
import numpy as np
import pytest
import samples
from samples import FLOATS, FORMATS, assert_close, assert_equal

import sparseops as so

# Heads, depth and value width.
ATTENTION_SHAPES = [
    ((), 5, 3),
    ((), 64, 64),
    ((1,), 16, 16),
    ((2,), 32, 32),
    ((4,), 16, 16),
    ((8,), 8, 8),
    ((8,), 16, 32),
    ((3,), 33, 20),
    ((19,), 4, 2),
    ((2,), 0, 3),
    ((2,), 3, 0),
]


def normal(rng, shape, dtype):
    return rng.standard_normal(shape).astype(dtype)


def graphs(rng, device, format):
    """Small graphs of every kind, and one whose hubs are longer than a tile and than a task."""
    for _ in range(3 if device.name == "cpu" else 1):
        yield samples.any_small(rng).ordered_for(format)
    yield samples.with_hubs(rng, 200, 150, 3000 if device.name == "cpu" else 1200).ordered_for(format)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("norm_by", ["dst", "src"])
def test_edge_softmax_matches_the_reference(device, rng, norm_by, format, dtype):
    shapes = [(), (2,), (3,), (4, 1), (8,), (16,), (3, 7), (0,)]
    for features in shapes if device.name == "cpu" else [shapes[FORMATS.index(format) + FLOATS.index(dtype)]]:
        for edges in graphs(rng, device, format):
            logits = normal(rng, (edges.nnz, *features), dtype) * dtype.type(2)
            result = device.edge_softmax(edges.matrix(format), logits, norm_by=norm_by)
            assert_close(result, reference.edge_softmax(edges, logits, norm_by), dtype, scale=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("features", [(), (4,), (5,)])
def test_extreme_logits(device, rng, features, dtype):
    for edges in graphs(rng, device, "coo"):
        logits = rng.choice([1e4, -1e4, -np.inf, 0, -80], (edges.nnz, *features), p=[0.1, 0.2, 0.5, 0.1, 0.1])
        logits[edges.col == 0] = -np.inf
        result = device.edge_softmax(edges.matrix("coo"), logits.astype(dtype))
        assert_close(result, reference.edge_softmax(edges, logits), dtype, scale=1e-4)
        assert not result[logits == -np.inf].any()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_weights_keep_their_relative_accuracy(device, dtype):
    gaps = np.linspace(0, 85 if dtype == "float32" else 700, 500).astype(dtype)
    g = so.COO(np.zeros(1000, int), np.repeat(np.arange(500), 2), shape=(1, 500))
    result = device.edge_softmax(g, np.stack([-gaps, 0 * gaps], axis=1).ravel())[::2]
    np.testing.assert_allclose(result, 1 / (1 + np.exp(gaps.astype("f8"))), rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("peak", [-800, -46, -44, 0, 41, 42.5, 44, 660, 665, 800])
def test_weights_do_not_depend_on_how_high_the_logits_are(rng, peak, dtype):
    """Up to some height, no peak is subtracted. Each node has the edges `peak` and `peak - gap`."""
    gaps = np.arange(0, 85 if dtype == "float32" else 700, 0.25)
    nodes, logits = np.tile(np.arange(len(gaps)), 2), np.concatenate([peak - gaps, peak + 0 * gaps])
    expected, order = 1 / (1 + np.exp(np.concatenate([gaps, -gaps]))), rng.permutation(len(nodes))
    result = so.edge_softmax(so.COO(0 * nodes, nodes[order], shape=(1, len(gaps))), logits[order].astype(dtype))
    np.testing.assert_allclose(result, expected[order], rtol=4 * np.finfo(dtype).eps)


def test_equal_logits_share_exactly_and_a_hub_loses_no_accuracy(rng):
    nodes = rng.permutation(np.concatenate([np.zeros(2**17, int), np.arange(1, 70_000), np.arange(1, 30_000)]))
    logits = rng.uniform(-20, 20, (70_000, 2)).astype("f4")[nodes]
    result = so.edge_softmax(so.COO(0 * nodes, nodes, shape=(1, 70_000)), logits)
    assert_equal(result, np.repeat(1 / np.bincount(nodes)[nodes, None], 2, axis=1), "f4")


@pytest.mark.parametrize(("heads", "dtype"), [(1, "f4"), (3, "f2"), (4, "f4"), (8, "f8"), (12, "f4")])
def test_threads_that_share_a_table_of_nodes(rng, same_bits_with_any_threads, heads, dtype):
    edges = samples.uniform(rng, 10, 20_001, 130_003)
    g, logits = edges.matrix("coo"), normal(rng, (edges.nnz, heads), dtype)
    logits[::97] = np.where(edges.col[::97, None] < 50, -np.inf, -1e4)
    logits[np.unique(edges.col, return_index=True)[1]] = 0
    result = same_bits_with_any_threads(lambda: so.edge_softmax(g, logits))
    assert_close(result, reference.edge_softmax(edges, logits), dtype, scale=1e-4)
    assert not result[logits < -100].any()


@pytest.mark.parametrize("heads", [1, 3, 4])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_nan_spoils_only_its_own_node_and_head(device, rng, poison, heads):
    edges = samples.with_hubs(rng, 30, 30, 900)
    g, logits = edges.matrix("coo"), normal(rng, (900, heads), "f4")
    logits[np.flatnonzero(edges.col == 15)[300], 0] = logits[np.flatnonzero(edges.col == 3)[1], -1] = poison
    expected = reference.edge_softmax(edges, logits)
    assert_close(device.edge_softmax(g, logits), expected, "f4")
    zeros, value = np.zeros((30, heads, 16), "f4"), normal(rng, (30, heads, 16), "f4")
    result = device.attention(g, zeros, zeros, value, bias=logits)
    assert_close(result, reference.gspmm(edges, "mul", "sum", value, expected[..., None]), "f4")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("heads", "depth", "width"), ATTENTION_SHAPES)
def test_attention_matches_the_reference(device, rng, heads, depth, width, dtype):
    rng = np.random.default_rng([depth, width, FLOATS.index(dtype)])
    format = FORMATS[rng.integers(3)]
    for edges in list(graphs(rng, device, format))[: None if device.name == "cpu" or depth == 16 else 1]:
        (m, n), scale = edges.shape, [None, 0.3, -1][rng.integers(3)]
        arrays = [normal(rng, (size, *heads, last), dtype) for size, last in ((n, depth), (m, depth), (m, width))]
        bias = [None, normal(rng, edges.nnz, dtype), normal(rng, (edges.nnz, *heads), dtype)][rng.integers(3)]
        result = device.attention(edges.matrix(format), *arrays, scale=scale, bias=bias)
        expected = reference.attention(edges, *arrays, scale or max(depth, 1) ** -0.5, bias)
        assert_close(result, expected, dtype, scale=16)


def test_attention_equals_its_three_steps(rng, same_bits_with_any_threads):
    g = samples.with_hubs(rng, 9000, 7000, 90_000).matrix("coo")
    query, key, value = (normal(rng, (size, 4, 16), "f4") for size in (7000, 9000, 9000))
    weights = same_bits_with_any_threads(lambda: so.edge_softmax(g, so.gsddmm(g, "dot", key, query) / 4))
    fused = same_bits_with_any_threads(lambda: so.attention(g, query, key, value))
    assert_close(fused, so.gspmm(g, "mul", "sum", value, weights), "f4", scale=16)


def test_attention_with_masked_and_dominant_edges(device, rng):
    edges = samples.with_hubs(rng, 50, 40, 1500)
    query, key, value = (normal(rng, (size, 2, 16), "f4") for size in (40, 50, 50))
    bias = rng.choice([-np.inf, 0], (1500, 2), p=[0.7, 0.3]).astype("f4")
    bias[edges.col == 3], bias[edges.col == 20, 0] = -np.inf, -np.inf
    winner = np.flatnonzero(edges.col == 20)[-5]
    bias[winner, 1] = 1e4
    result = device.attention(edges.matrix("coo"), query, key, value, bias=bias)
    assert_close(result, reference.attention(edges, query, key, value, 0.25, bias), "f4")
    assert not result[3].any()
    assert_equal(result[20], np.stack([np.zeros(16), value[edges.row[winner], 1]]), "f4")


def test_attention_with_any_layout(rng):
    edges = samples.uniform(rng, 20, 30, 150)
    arrays = [normal(rng, shape, "f4") for shape in ((30, 2, 6), (20, 2, 6), (20, 2, 5), (150, 2))]
    for *qkv, bias in zip(*map(samples.disguises, arrays), strict=True):
        result = so.attention(edges.matrix("coo"), *qkv, scale=1, bias=bias)
        assert_close(result, reference.attention(edges, *arrays[:3], 1, arrays[3]), "f4")


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2, 4), (2, 4), (2, 4), (4,)], "query must have length 3"),
        ([(3, 4), (2, 5), (2, 4), (4,)], "key must have the features of query"),
        ([(3, 2, 4), (2, 2, 4), (2, 3, 4), (4,)], "value must have the rank and heads of query"),
        ([(3, 2, 4), (2, 2, 4), (2, 2, 4), (4, 3)], r"bias must have shape \(4,\) or \(4, 2\)"),
        ([(3,), (2,), (2,), (4,)], "query must be"),
    ],
)
def test_attention_names_the_wrong_shape(device, shapes, message):
    *qkv, bias = map(np.ones, shapes)
    with pytest.raises(ValueError, match=message):
        device.attention(so.COO([0, 0, 1, 1], [0, 1, 2, 2], shape=(2, 3)), *qkv, bias=bias)


def test_unknown_norm_by_lists_the_options(device):
    with pytest.raises(ValueError, match="norm_by must be one of 'dst', 'src'"):
        device.edge_softmax(so.COO([0], [0], shape=(1, 1)), np.ones(1), norm_by="u")
