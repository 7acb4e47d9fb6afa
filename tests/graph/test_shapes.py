"""Graphs and features of such shapes that the kernels must save scratch space."""

import graph_reference as reference
import numpy as np
import pytest
import samples
from samples import assert_close, assert_equal, whole

import sparseops as so


@pytest.mark.parametrize(("op", "reduce_op"), [("add", "sum"), ("sub", "max"), ("mul", "sum"), ("copy_lhs", "min")])
@pytest.mark.parametrize(("nodes", "features"), [(3, (30, 200)), (40, (1500,))])
def test_wide_messages_into_few_nodes(rng, same_bits_with_any_threads, op, reduce_op, nodes, features):
    edges = samples.with_hubs(rng, 9, nodes, 700)
    g, lhs, rhs = edges.matrix("coo"), whole(rng, (9, *features), "f4"), whole(rng, (700, *features[:-1], 1), "f4")
    assert_equal(so.gspmm(g, op, reduce_op, lhs, rhs), reference.gspmm(edges, op, reduce_op, lhs, rhs), "f4")
    same_bits_with_any_threads(lambda: so.gspmm(g, op, reduce_op, lhs / 7, rhs))


@pytest.mark.parametrize("width", [4000, 140_000])
def test_wide_attention_into_few_nodes(rng, same_bits_with_any_threads, width):
    edges = samples.with_hubs(rng, 9, 3, 1100)
    g, (query, key, value) = edges.matrix("coo"), (rng.random(shape, "f4") for shape in ((3, 4), (9, 4), (9, width)))
    weights = reference.edge_softmax(edges, reference.gsddmm(edges, "dot", key, query)[:, 0])
    result = same_bits_with_any_threads(lambda: so.attention(g, query, key, value, scale=1))
    assert_close(result, g.with_data(weights).to_scipy().T @ value.astype("f8"), "f4")


@pytest.mark.parametrize("dtype", samples.FLOATS, ids=str)
@pytest.mark.parametrize("heads", [1, 3, 20])
@pytest.mark.parametrize("format", ["csc", "coo"])
def test_softmax_over_far_more_nodes_than_edges(rng, same_bits_with_any_threads, format, heads, dtype):
    degrees = [9000, 255, 256, 257, 257, 0, 600, *rng.integers(4, size=900)]
    col = rng.permutation(np.repeat(np.arange(len(degrees)) * 7, degrees))
    edges = samples.Edges(np.zeros_like(col), col, (1, 7000 + 100_000 // heads)).ordered_for(format)
    g, logits = edges.matrix(format), rng.standard_normal((edges.nnz, heads)).astype(dtype)
    result = same_bits_with_any_threads(lambda: so.edge_softmax(g, logits))
    assert_close(result, reference.edge_softmax(edges, logits), dtype, scale=1e-4)
