"""The build of the graph kernels that reads 64-bit indices, which serves graphs of 2**31 nodes or edges."""

import mmap

import graph_reference as reference
import numpy as np
import pytest
import samples
from samples import FLOATS, FORMATS, assert_close, assert_equal, whole

import sparseops as so

SOURCES = 2**31 + 9


def wide_graph(rng, format):
    """A graph with hubs, made to keep the indices that a huge one needs."""
    edges = samples.with_hubs(rng, 300, 200, 6000).ordered_for(format)
    g = edges.matrix(format, index_dtype=np.int64)
    g._pattern.keep_index_width()
    assert g._pattern.groups(1).indices.dtype == np.int64
    return edges, g


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("format", FORMATS)
def test_messages(rng, format, dtype):
    edges, g = wide_graph(rng, format)
    for features, weights in [((), ()), ((2, 5), (2, 1)), ((19,), (19,))]:
        u, v = (whole(rng, (size, *features), dtype) for size in edges.shape)
        e = whole(rng, (edges.nnz, *weights), dtype)
        for op in ("add", "mul", "dot", "copy_lhs"):
            assert_equal(so.gsddmm(g, op, u, v), reference.gsddmm(edges, op, u, v), dtype)
        for op, reduce_op in [("mul", "sum"), ("sub", "max"), ("copy_lhs", "min"), ("copy_rhs", "mean")]:
            assert_close(so.gspmm(g, op, reduce_op, u, e), reference.gspmm(edges, op, reduce_op, u, e), dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("format", FORMATS)
def test_softmax_and_attention(rng, format, dtype):
    edges, g = wide_graph(rng, format)
    logits = rng.normal(size=(edges.nnz, 3)).astype(dtype)
    for norm_by in ("dst", "src"):
        assert_close(so.edge_softmax(g, logits, norm_by=norm_by), reference.edge_softmax(edges, logits, norm_by), dtype)
    arrays = [rng.normal(size=(size, 3, 6)).astype(dtype) for size in (200, 300, 300)]
    assert_close(
        so.attention(g, *arrays, scale=0.5, bias=logits), reference.attention(edges, *arrays, 0.5, logits), dtype
    )


def test_the_gradient_of_a_maximum_finds_its_edges(rng):
    torch = pytest.importorskip("torch")
    edges, g = wide_graph(rng, "coo")
    e = torch.tensor(rng.permutation(edges.nnz) * 1.0, requires_grad=True)
    (largest := so.gspmm(g, "copy_rhs", "max", None, e)).sum().backward()
    assert e.grad.tolist() == (e == largest[edges.col]).tolist()


def test_sources_beyond_2_to_the_31(rng):
    """Only the pages of the few sources that have edges are ever touched."""
    used, edges = np.array([3, 2**31 - 1, 2**31, SOURCES - 1]), samples.uniform(rng, 4, 3, 20)
    g, x = so.COO(used[edges.row], edges.col, shape=(SOURCES, 3)), np.frombuffer(mmap.mmap(-1, 2 * SOURCES), "f2")
    x[used], v, e = [1, 2, -3, 4], whole(rng, 3, "f2"), whole(rng, 20, "f2")
    assert_equal(so.gsddmm(g, "sub", x, v), reference.gsddmm(edges, "sub", x[used], v), "f2")
    for op, reduce_op in [("mul", "sum"), ("add", "max")]:
        assert_equal(so.gspmm(g, op, reduce_op, x, e), reference.gspmm(edges, op, reduce_op, x[used], e), "f2")
    assert_close(so.edge_softmax(g, e), reference.edge_softmax(edges, e), "f2")
    query, near = v[:, None], x[used, None]
    result = so.attention(g, query, x[:, None], x[:, None], scale=0.5)
    assert_close(result, reference.attention(edges, query, near, near, 0.5, None), "f2")
