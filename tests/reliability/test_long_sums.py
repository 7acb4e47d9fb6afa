"""A sum of many float32 terms of one sign is accurate on every route. Equal terms round the same way each time."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import sparseops as so
from sparseops._ops.call import call
from sparseops._ops.gnn import ADDITIVE_GRADIENTS, ADDITIVE_WEIGHTS, SUM_AT_TIES
from sparseops.nn import scaled_dot_product_attention

TERM = np.float32(0.1)
# A plain sum of the shortest is off by 1.7e-4. The longest is cut among tasks, and the others are not.
LENGTHS = [20_000, 60_000, 1_000_000, pytest.param(10_000_000, marks=pytest.mark.large)]
lengths = pytest.mark.parametrize("n", LENGTHS)


def terms(*shape, dtype=np.float32):
    return np.full(shape, TERM, dtype)


def assert_accurate(actual, expected):
    np.testing.assert_allclose(np.asarray(actual, np.complex128), expected, rtol=1e-4)


def hub_among_others(n, others=300_000):
    """Ids in random order: n of them are 0, and each of the others comes once."""
    return np.random.default_rng(0).permutation(np.r_[np.zeros(n, np.int32), np.arange(1, others, dtype=np.int32)])


def long_row(n, others=3000, dtype=np.float32):
    rows = hub_among_others(n, others)
    return sp.coo_array((terms(len(rows), dtype=dtype), (rows, np.arange(len(rows), dtype=np.int32))))


def star(n):
    return so.COO(np.arange(n, dtype=np.int32), np.zeros(n, np.int32), shape=(n, 2))


@lengths
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_products_of_a_long_row(n, format, dtype):
    m = long_row(n, dtype=dtype).asformat(format)
    for a in (m, so.asparse(m)):
        for shape in [(), (3,), (17,)][: 3 if n < 10**6 else 2]:
            x = np.ones((m.shape[1], *shape), dtype)
            assert_accurate(so.matmul(a, x)[0], n * float(TERM))
            assert_accurate(so.matmul(x.T, a.T).T[0], n * float(TERM))
        assert_accurate(so.addmm(np.float32(0), a, x, alpha=2)[0], 2 * n * float(TERM))


@pytest.mark.parametrize("width", [1, 4, 16, 40])
@pytest.mark.parametrize("rows", [2, 40, 300_000])
@pytest.mark.parametrize("format", ["csc", "coo"])
def test_scattered_products_whatever_the_threads(same_bits_with_any_threads, format, rows, width):
    """Half of the entries go to row 0 and half to row 1, in turn, as duplicates in a few columns."""
    n, ids = 400_000, np.arange(400_000) % 2
    arrays = (terms(n), ids, np.arange(0, n + 1, 100)) if format == "csc" else (terms(n), (ids, np.arange(n) // 100))
    m, x = getattr(sp, f"{format}_array")(arrays, shape=(rows, n // 100)), np.ones((n // 100, width), np.float32)
    assert_accurate(same_bits_with_any_threads(lambda: so.matmul(m, x))[:2], n / 2 * float(TERM))


@pytest.mark.parametrize("shape", [(8, 30_000), (256, 30_000), (4, 600_000)])
@pytest.mark.parametrize("x_shape", [(-1,), (-1, 20), (9, -1, 2)])
def test_full_rows_that_share_their_columns(shape, x_shape):
    a = so.CSR(
        np.arange(shape[0] + 1) * shape[1],
        np.tile(np.arange(shape[1]), shape[0]),
        terms(shape[0] * shape[1]),
        shape=shape,
    )
    x = np.ones([shape[1] if size < 0 else size for size in x_shape], np.float32)
    assert_accurate(a @ x, shape[1] * float(TERM))
    if x.ndim == 2:
        assert_accurate(a @ np.asfortranarray(x), shape[1] * float(TERM))


def test_a_few_very_wide_rows():
    a = so.CSR([0, 30_000], np.zeros(30_000, int), terms(30_000), shape=(1, 1))
    assert_accurate(a @ np.ones((1, 20_000), np.float32), 30_000 * float(TERM))


@pytest.mark.parametrize("width", [(), (5,)])
def test_many_diagonals_and_wide_blocks(width):
    n, x = 30_000, np.ones((30_000, *width), np.float32)
    diagonals = sp.dia_array((terms(n, 1), -np.arange(n)), shape=(n, 1))
    assert_accurate(so.matmul(x.T, diagonals), n * float(TERM))
    for blocksize in [(2, 3), (1, n)]:
        assert_accurate(so.matmul(sp.bsr_array(terms(2, n), blocksize=blocksize), x), n * float(TERM))


@lengths
def test_methods_add_up_duplicates(n):
    a, total = so.COO(*[hub_among_others(n, 50)] * 2, terms(n + 49), shape=(50, 50)), n * float(TERM)
    assert_accurate([a.sum(0)[0], a.sum(1)[0], a.diagonal()[0], a.toarray()[0, 0]], total)
    assert_accurate([a.sum(), a.trace()], total + 49 * float(TERM))


@lengths
def test_a_long_inner_axis(n):
    x, y, mask = terms(2, n), np.ones((n, 2), np.float32), so.asparse(np.ones((2, 2)))
    assert_accurate(so.masked_matmul(x, y, mask).data, n * float(TERM))
    g = so.COO([0], [0], shape=(1, 1))
    assert_accurate(so.gsddmm(g, "dot", x[None], y.T[None]), n * float(TERM))


def test_a_long_inner_axis_under_a_full_mask():
    n, mask = 400_000, so.asparse(np.ones((256, 64)))
    x, y = np.broadcast_to(terms(n), (256, n)), np.broadcast_to(np.ones(n, np.float32), (64, n)).T
    assert_accurate(so.masked_matmul(x, y, mask).data, n * float(TERM))


@lengths
@pytest.mark.parametrize("columns", [2, 2**30])
@pytest.mark.parametrize("terms_from", ["inner axis", "left duplicates", "right duplicates"])
def test_sparse_times_sparse(n, columns, terms_from):
    zeros, ramp, inner = np.zeros(n, np.int32), np.arange(n, dtype=np.int32), n if terms_from == "inner axis" else 1
    left, right = {"inner axis": (ramp, ramp), "left duplicates": (zeros, [0]), "right duplicates": ([0], zeros)}[
        terms_from
    ]
    a = so.COO(zeros[: len(left)], left, terms(len(left)), shape=(1, inner))
    b = so.COO(right, zeros[: len(right)] + 1, shape=(inner, columns))
    mask = so.COO([0], [1], shape=(1, columns))
    for product in (a @ b, so.matmul_topk(a, b, 1), so.masked_matmul(a, b, mask), so.masked_matmul(b.T, a.T, mask.T)):
        assert_accurate(product.data, n * float(TERM))
    if columns == 2:
        by_dots = so.masked_matmul(a.tocsr(), b.T.tocsr().T, mask.tocsr())
        assert_accurate([so.matmul(a, b, out=np.empty((1, 2), np.float32))[0, 1], *by_dots.data], n * float(TERM))


@lengths
@pytest.mark.parametrize("width", [1, 5, 20])
def test_groups(n, width, same_bits_with_any_threads):
    index = hub_among_others(n, 300_000 // width)
    src = np.broadcast_to(terms(width), (len(index), width))
    assert_accurate(same_bits_with_any_threads(lambda: so.scatter(src, index, reduce="mean")), TERM)
    assert_accurate(so.scatter(src[:n], np.arange(n) % 2), n / 2 * float(TERM))
    assert_accurate(so.segment(src, [0, n])[0], n * float(TERM))


@lengths
def test_softmaxes_and_logsumexp(n):
    logits, index = terms(n + 1), np.zeros(n + 1, np.int32)
    logits[0] = 2
    total = np.exp(2) + n * np.exp(float(TERM))
    assert_accurate(np.exp(so.scatter(logits, index, reduce="logsumexp").astype(np.float64)), total)
    assert_accurate(so.scatter_softmax(logits, index)[0], np.exp(2) / total)
    assert_accurate(so.edge_softmax(star(n + 1), logits)[0], np.exp(2) / total)


@lengths
@pytest.mark.parametrize("op", ["copy_lhs", "copy_rhs", "mul", "add", "div"])
def test_messages(n, op):
    x, w = terms(n, 3), terms(n, 1) if op == "copy_rhs" else np.full((n, 1), op != "add", np.float32)
    assert_accurate(so.gspmm(star(n), op, "sum", x, w)[0], n * float(TERM))
    assert_accurate(so.gspmm(star(n), op, "mean", x, w)[0], TERM)


@lengths
def test_attention_over_a_hub_and_its_gradient(n):
    key, value = np.ones((n, 2), np.float32), terms(n, 2)
    key[0] = 3
    assert_accurate(so.attention(star(n), np.ones((2, 2), np.float32), key, value)[0], TERM)
    shared = torch.ones(2, 2, requires_grad=True)
    so.attention(star(n).T, torch.ones(n, 2), torch.ones(2, 2), shared).backward(torch.from_numpy(value))
    assert_accurate(shared.grad[0], n * float(TERM))


def test_narrow_heads_at_hubs_that_each_fit_a_task():
    n, edges = 20_000, np.arange(600 * 20_000, dtype=np.int32)
    g, ones = so.CSC(np.arange(601) * n, edges % 2, shape=(2, 600)), np.ones((600, 4, 8), np.float32)
    assert_accurate(so.attention(g, ones, ones[:2], terms(2, 4, 8)), TERM)


@pytest.mark.parametrize(("queries", "n"), [(1, 4_000_000), (32, 1_000_000)])
def test_masked_attention_over_many_keys(queries, n):
    key, mask = torch.ones(1, n, 1), torch.ones(1, n, dtype=torch.bool).expand(queries, n).clone()
    key[0, 0], mask[:, 1] = 3, False
    out = scaled_dot_product_attention(torch.ones(1, queries, 1), key, torch.from_numpy(terms(1, n, 1)), mask)
    assert_accurate(out, TERM)


@pytest.mark.parametrize(("keys", "n"), [(1, 4_000_000), (16, 1_000_000)])
def test_gradient_of_a_value_that_many_queries_attend_to(keys, n):
    value, mask = torch.ones(1, keys + 1, 1, requires_grad=True), torch.ones(n, keys + 1, dtype=torch.bool)
    mask[:, keys] = False
    out = scaled_dot_product_attention(torch.ones(1, n, 1), torch.ones(1, keys + 1, 1), value, mask)
    out.backward(torch.from_numpy(terms(1, n, 1)))
    assert_accurate(value.grad[0, :keys], n / keys * float(TERM))


@pytest.mark.parametrize("weighted", [False, True])
def test_gradient_of_a_source_that_is_every_maximum(weighted):
    n, x = 300_000, torch.ones(2, 3, requires_grad=True)
    out = so.gspmm(star(n).T, "mul" if weighted else "copy_lhs", "max", x, torch.ones(n, 1) if weighted else None)
    out.backward(torch.from_numpy(terms(n, 3)))
    assert_accurate(x.grad[0], n * float(TERM))


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_long_sum_keeps_infinity_and_nan(bad):
    m, index = long_row(50_000), hub_among_others(50_000, 100)
    x, src = np.ones((m.shape[1], 2), np.float32), terms(len(index))
    x[np.argmin(m.row)] = src[np.argmin(index)] = bad
    found = [so.matmul(a, each)[0].ravel()[0] for a in (m, m.tocsr()) for each in (x, x[:, 0].copy())]
    found += [so.scatter(src, index)[0], so.matmul(m, sp.csr_array(x)).data[0]]
    np.testing.assert_array_equal(found, bad)


def test_graph_networks_at_a_hub():
    n, ones = 300_000, np.ones((300_000, 1, 2), np.float32)
    g, key = star(n)._pattern, ones.copy()
    key[0] = 2
    weights = call(ADDITIVE_WEIGHTS, (g,), (key, ones[:2], None, ones[0]), (0.25,))
    assert_accurate(weights[0], np.exp(2) / (np.exp(2) + n - 1))
    assert_accurate(call(SUM_AT_TIES, (g,), (ones, ones[:2], terms(n, 1, 2)))[0], n * float(TERM))
    # Node 0 sends one of the two edges of every destination, and each of those gets a gradient of 1/10.
    pairs = so.COO(np.tile([0, 1], n), np.repeat(np.arange(n), 2), shape=(2, n))._pattern
    weights, grad = np.full((2 * n, 1), 0.5, np.float32), np.tile(np.float32([[0.4], [0]]), (n, 1))
    to_key, *_ = call(ADDITIVE_GRADIENTS, (pairs,), (ones[:2], ones, None, ones[0], weights, grad), (0.25,))
    assert_accurate(to_key[0], n * float(TERM))
