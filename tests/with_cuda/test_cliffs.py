"""A device's work and memory follow the job: not the square of a hub's degree, a batch's size, or the largest id."""

import numpy as np
import pytest
import scipy.sparse
from devices import Device

import sparseops as so
from sparseops._cuda.pool import Pool
from sparseops._cuda.runtime import Gpu

pytestmark = pytest.mark.cuda

gpu = Device("cuda")
HUGE = [10**9, 2**40]


@pytest.fixture(autouse=True)
def largest_job(monkeypatch):
    """Fails an allocation of over 4 MB, or a launch with work for over 300,000 threads."""
    borrow, launcher = Pool.borrow, Gpu.launcher

    def small_loan(pool, size):
        assert size < 4 << 20
        return borrow(pool, size)

    def small_launch(gpu, module, name, threads):
        assert threads < 300_000
        return launcher(gpu, module, name, threads)

    monkeypatch.setattr(Pool, "borrow", small_loan)
    monkeypatch.setattr(Gpu, "launcher", small_launch)


def random(rng, *shape, entries=150):
    """With duplicates, in no order."""
    return scipy.sparse.coo_array((rng.uniform(1, 2, entries), [rng.integers(n, size=entries) for n in shape]), shape)


def spread(a, *steps):
    """A SciPy COO array with each axis's ids multiplied by its step."""
    rows, columns = (ids.astype(np.int64) * step for ids, step in zip(a.coords, steps, strict=True))
    return so.COO(rows, columns, a.data, shape=(a.shape[0] * steps[0], a.shape[1] * steps[1]))


def test_counting_triangles_is_not_quadratic_in_a_hubs_degree():
    leaves = np.arange(1, 3000)
    first, second = np.r_[0 * leaves, 1], np.r_[leaves, 2]
    g = so.COO(np.r_[first, second], np.r_[second, first], shape=(3000, 3000))
    assert gpu.masked_matmul(g, g, g).data.sum() == 6


@pytest.mark.parametrize("size", HUGE)
def test_softmaxes_with_huge_ids(rng, size):
    a, logits = random(rng, 20, 10), rng.normal(size=(150, 2))
    expected = np.exp(logits) / ((a.col[:, None] == a.col) @ np.exp(logits))
    g = spread(a, 1, size // 10)
    np.testing.assert_allclose(gpu.edge_softmax(g, logits), expected)
    for given in (None, size):
        np.testing.assert_allclose(gpu.scatter_softmax(logits, np.array(g.col), size=given), expected)


def test_the_gradient_of_a_softmax_with_huge_ids(on):
    torch = pytest.importorskip("torch")
    groups, src = torch.randint(10, (50,), device=on), torch.randn(50, 3, device=on, requires_grad=True)
    found = so.scatter_softmax(src, groups * 2**36)
    expected = src.exp() / src.new_zeros(10, 3).index_add(0, groups, src.exp())[groups]
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), src) for each in (found, expected)))


@pytest.mark.parametrize("size", HUGE)
@pytest.mark.parametrize("entries", [0, 150])
def test_sparse_products_with_hashed_features(rng, size, entries):
    a, b, mask, step = random(rng, 40, 40), random(rng, 40, 40, entries=entries), random(rng, 40, 40), size // 40
    expected = (a @ b).toarray()
    np.testing.assert_allclose(gpu.matmul(spread(a, 1, step), spread(b, step, 1)).toarray(), expected)
    masked = gpu.masked_matmul(*(spread(each, step, step) for each in (a, b, mask)))
    np.testing.assert_allclose(masked.data, expected[mask.coords])


def test_an_item_of_a_batch_copies_only_its_own_values(rng, monkeypatch):
    host = rng.random((225, 500))
    batch, x = so.asparse(np.ones((15, 15))).to("cuda").with_data(gpu.put(host).T), gpu.put(np.ones(15))
    sizes, borrow = [], Pool.borrow
    monkeypatch.setattr(Pool, "borrow", lambda pool, size: sizes.append(size) or borrow(pool, size))
    np.testing.assert_allclose(gpu.get(batch[3] @ x), host[:, 3].reshape(15, 15).sum(1))
    assert sum(sizes) < host.nbytes / 10
