"""Time and memory follow the job: not the square of a hub's degree, the size of a batch, or the largest id."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import sparseops as so

HUGE = [10**9, 2**40]


def spread(a, steps, format="coo"):
    """The entries of a SciPy COO array, with each axis's ids multiplied by its step."""
    rows, columns = (ids.astype(np.int64) * step for ids, step in zip(a.coords, steps, strict=True))
    wide = so.COO(rows, columns, a.data, shape=(a.shape[0] * steps[0], a.shape[1] * steps[1]))
    return {"coo": lambda: wide, "csr": wide.tocsr, "csc": lambda: wide.T.tocsr().T}[format]()


def random(rng, *shape, entries=150):
    """With duplicates, in no order."""
    return sp.coo_array((rng.uniform(1, 2, entries), [rng.integers(n, size=entries) for n in shape]), shape)


@pytest.fixture(autouse=True)
def allocates_little():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 << 20


def test_jobs_that_were_quadratic_or_hopeless_end_under_a_cap(python):
    """The fixture's time limit is the check: the first takes 10**12 steps by rows or by columns."""
    script = """
        import resource
        import numpy as np
        import sparseops as so

        so.set_num_threads(2)
        so.maximum(np.ones(1 << 20), 0)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)

        n = 10**6
        leaves = np.arange(1, n)
        first, second = np.r_[0 * leaves, 1], np.r_[leaves, 2]
        g = so.COO(np.r_[first, second], np.r_[second, first], shape=(n, n))
        print(so.masked_matmul(g, g, g).data.sum() // 6)

        print(so.scatter_softmax([1.0, 2.0], [10**9, 0]))

        rng, n = np.random.default_rng(0), 300_000
        for density in (1, 0.25):  # In the second, most rows have nothing above the threshold.
            a = so.asparse(np.where(rng.random((n, 1)) < density, 1, 0.01) * rng.uniform(1, 2, (n, 2)))
            try:
                so.matmul_topk(a, a.T, n, threshold=0.5)
            except MemoryError as error:
                print(0.5 < int(str(error).split("about ")[1].split()[0]) / (n * density) ** 2 < 2)
    """
    assert python(script).splitlines() == ["1", "[1. 1.]", "True", "True"]


def test_a_threshold_that_leaves_little_is_not_refused(monkeypatch, rng):
    monkeypatch.setattr("sparseops._backends.cpu.spgemm_plans._available_bytes", lambda needed: 100_000)
    x = np.where(np.arange(1000)[:, None] < 30, 1, 0.01) * rng.uniform(1, 2, (1000, 2))
    found = so.matmul_topk(so.asparse(x), so.asparse(x.T), 1000, threshold=0.5)
    np.testing.assert_allclose(found.toarray(), np.where(x @ x.T > 0.5, x @ x.T, 0))


@pytest.mark.parametrize("format", ["coo", "csr", "csc"])
def test_masked_product_of_graphs_with_hubs(rng, format, same_bits_with_any_threads):
    n = 2000

    def with_hubs():
        leaves, hubs = np.arange(n), np.zeros(n, int)
        rows, columns = np.r_[hubs, leaves, rng.integers(n, size=n)], np.r_[leaves, hubs, rng.integers(n, size=n)]
        order = rng.permutation(3 * n)
        return sp.coo_array((rng.uniform(1, 2, 3 * n), (rows[order], columns[order])), (n, n))

    a, b, mask = with_hubs(), with_hubs(), spread(with_hubs(), (1, 1), format)
    found = same_bits_with_any_threads(lambda: so.masked_matmul(spread(a, (1, 1), format), b, mask).data)
    rows, columns = mask.tocoo().row, mask.tocoo().col
    np.testing.assert_allclose(found, (a.tocsr() @ b.tocsr())[rows, columns])


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, torch.from_numpy])
def test_an_item_of_a_batch_copies_only_its_own_values(rng, layout):
    values = layout(rng.random((225, 4000)).T)
    batch, x = so.asparse(np.ones((15, 15))).with_data(values), np.ones(15)
    so.asparse(np.eye(15)).with_data(layout(np.ones((2, 15))))[0] @ x  # A first call imports modules.
    tracemalloc.reset_peak()
    before, found = tracemalloc.get_traced_memory()[0], batch[3] @ x
    assert tracemalloc.get_traced_memory()[1] - before < values.nbytes / 10
    np.testing.assert_allclose(found, values[3].reshape(15, 15).sum(1))


@pytest.mark.parametrize("size", HUGE)
@pytest.mark.parametrize("given", [False, True])
def test_scatter_softmax_and_its_gradient_with_huge_ids(rng, size, given):
    groups, src = torch.from_numpy(rng.integers(10, size=50)), torch.randn(50, 3, requires_grad=True)
    found = so.scatter_softmax(src, groups * (size // 10), size=size if given else None)
    expected = src.exp() / torch.zeros(10, 3).index_add(0, groups, src.exp())[groups]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), src) for each in (found, expected)))


@pytest.mark.parametrize("size", HUGE)
@pytest.mark.parametrize("kind", ["coo", "csr", "scipy"])
@pytest.mark.parametrize("norm_by", ["dst", "src"])
def test_edge_softmax_and_its_gradient_with_huge_ids(rng, size, kind, norm_by):
    g = spread(random(rng, 20, 10), (1, size // 10), "coo" if kind == "scipy" else kind)
    groups, logits = torch.from_numpy(g.tocoo().col // (size // 10)).long(), torch.randn(150, 2, requires_grad=True)
    g = g.to_scipy() if kind == "scipy" else g
    found = so.edge_softmax(g if norm_by == "dst" else g.T, logits, norm_by=norm_by)
    expected = logits.exp() / torch.zeros(10, 2).index_add(0, groups, logits.exp())[groups]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), logits) for each in (found, expected)))


@pytest.mark.parametrize("size", HUGE)
@pytest.mark.parametrize("formats", [("coo", "coo"), ("csr", "csc"), ("csr", "coo")])
def test_sparse_products_with_hashed_features(rng, size, formats):
    a, b, step = random(rng, 20, 100), random(rng, 100, 30), size // 100
    left, right, expected = spread(a, (1, step), formats[0]), spread(b, (step, 1), formats[1]), (a @ b).toarray()
    for x, y in [(left, right), (left.to_scipy(), right.to_scipy())]:
        np.testing.assert_allclose(so.matmul(x, y).toarray(), expected)
        np.testing.assert_allclose(so.matmul(x, y, out=np.empty((20, 30))), expected)
        np.testing.assert_allclose(so.matmul_topk(x, y, 1).sum(1), expected.max(1))
    np.testing.assert_allclose((left @ left.T).toarray(), (a @ a.T).toarray())


@pytest.mark.parametrize("size", HUGE)
@pytest.mark.parametrize("entries", [0, 150])
def test_masked_product_and_its_gradient_with_huge_ids(rng, size, entries):
    a, b, mask, steps = random(rng, 40, 40), random(rng, 40, 40, entries=entries), random(rng, 40, 40), [size // 40] * 2
    values = torch.tensor(a.data, requires_grad=True)
    found = so.masked_matmul(spread(a, steps).with_data(values), spread(b, steps), spread(mask, steps)).data
    np.testing.assert_allclose(found.detach(), (a @ b).toarray()[mask.coords])
    found.backward(torch.from_numpy(mask.data))
    np.testing.assert_allclose(values.grad, (mask @ b.T).toarray()[a.coords])
