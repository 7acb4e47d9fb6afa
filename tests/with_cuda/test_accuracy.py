"""Long float32 sums stay accurate, and gradients in half precision do not start from a rounded result."""

import numpy as np
import pytest
from devices import Device

import sparseops as so

pytestmark = pytest.mark.cuda

gpu = Device("cuda")
TERM = np.float32(0.1)
# All of a warp's lanes are then columns, and none is left to share a row's pieces.
WIDTH = 17


@pytest.fixture(params=[20_000, pytest.param(10_000_000, marks=pytest.mark.large)])
def n(request, monkeypatch):
    """A row's length.

    The shorter row is cut after each term, so that a plain sum of its pieces would be off by 1.7e-4.
    """
    monkeypatch.setattr("sparseops._backends.cuda.rows.LOG2_SHORTEST_CHUNK", 0)
    return request.param


def terms(*shape):
    return np.full(shape, TERM)


def hub(n, values=None):
    """One place with n duplicates, beside an entry of its own."""
    ids = (np.arange(n + 1) == n // 2).astype(np.int32)
    return so.COO(ids, ids, values, shape=(2, 2))


def assert_accurate(found, expected):
    np.testing.assert_allclose(found.astype(np.float64), expected, rtol=1e-4)


@pytest.mark.parametrize("shape", [(2,), (2, WIDTH)])
def test_products_of_a_long_row(n, shape):
    assert_accurate(gpu.matmul(hub(n, terms(n + 1)), np.ones(shape, np.float32))[0], n * float(TERM))


def test_the_mean_of_a_large_group(n):
    assert_accurate(gpu.gspmm(hub(n), "copy_lhs", "mean", terms(2, WIDTH), None), TERM)


def test_attention_over_a_hub(n):
    ones = np.ones((2, WIDTH), np.float32)
    assert_accurate(gpu.attention(hub(n), ones, ones, terms(2, WIDTH)), TERM)


@pytest.mark.parametrize("depth", [1_000_001, 10_000_000])
def test_a_long_inner_axis(depth):
    found = gpu.masked_matmul(terms(1, depth), np.ones((depth, 1), np.float32), so.COO([0], [0], shape=(1, 1)))
    assert_accurate(found.data, depth * float(TERM))


def test_sparse_times_sparse_with_many_duplicates(n):
    a, one = hub(n, terms(n + 1)), so.COO([0], [0], np.ones(1, np.float32), shape=(2, 2))
    for product in (gpu.matmul(a, one), gpu.masked_matmul(a, one, one)):
        assert_accurate(product.data, n * float(TERM))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
class TestHalfPrecisionAttention:
    def test_a_query_with_one_key_gets_no_gradient_under_dropout(self, on, dtype):
        torch, nn = pytest.importorskip("torch"), pytest.importorskip("sparseops.nn")
        query, key, value = (torch.randn(2, 9, 16).to(on, getattr(torch, dtype)).requires_grad_() for _ in range(3))
        out = nn.scaled_dot_product_attention(query, key, value, torch.eye(9, dtype=torch.bool, device=on), 0.3)
        out.backward(torch.randn_like(out))
        assert value.grad.abs().max() > 1
        assert max(query.grad.abs().max(), key.grad.abs().max()) < 1e-5

    def test_values_that_differ_little_keep_their_gradients_on_a_graph(self, on, dtype):
        torch = pytest.importorskip("torch")
        g, steps = so.asparse(np.ones((4, 3))).to(on), torch.randint(3, (4, 8))
        operands = torch.randn(3, 8), torch.randn(4, 8), 1 + steps * torch.finfo(getattr(torch, dtype)).eps
        narrow = [each.to(on, getattr(torch, dtype)).requires_grad_() for each in operands]
        wide = [each.detach().double().requires_grad_() for each in narrow]
        (so.attention(g, *narrow).sum() * 64).backward()
        (torch.nn.functional.scaled_dot_product_attention(*wide).sum() * 64).backward()
        torch.testing.assert_close(narrow[0].grad.double(), wide[0].grad, rtol=0, atol=0.02 * wide[0].grad.abs().max())
