import time

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import sparseops as so

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
sd = pytest.importorskip("sparseops.dask")


@pytest.fixture
def a(rng):
    return scipy.sparse.random_array((60, 40), density=0.1, format="csr", random_state=rng)


def lazy_or_not(x, chunks):
    return x if chunks is None else da.from_array(x, chunks)


@pytest.mark.parametrize("chunks", [None, 7, 2])
@pytest.mark.parametrize("columns", [(), (5,)])
@pytest.mark.parametrize("transpose", [False, True])
def test_matmul_agrees_with_scipy(a, rng, chunks, columns, transpose):
    reference = a.T if transpose else a
    x = rng.random((reference.shape[1], *columns))
    result = sd.matmul(sd.from_scipy(a, 9), lazy_or_not(x, chunks), transpose=transpose)
    assert isinstance(result, da.Array)
    assert result.shape == (reference.shape[0], *columns)
    assert_allclose(result.compute(), reference @ x, rtol=1e-13, strict=True)


@pytest.mark.parametrize("chunks", [None, 3])
@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
def test_masked_matmul_agrees_with_numpy(a, rng, chunks, kind):
    x, y, mask = rng.random((60, 4)), rng.random((4, 40)), sd.from_scipy(kind(a), 5)
    lazy = sd.masked_matmul(lazy_or_not(x, chunks), lazy_or_not(y, chunks), mask)
    result = lazy.compute()
    assert (lazy.chunks, type(result)) == (mask.chunks, kind)
    assert_array_equal(result.indices, a.indices)
    assert_allclose(result.data, (x @ y)[a.nonzero()], rtol=1e-13)
    assert_allclose(sd.matmul(lazy, y.T).compute(), result @ y.T, rtol=1e-13)


def test_blocks_that_split_the_columns_are_joined(a):
    tiles = da.from_array(scipy.sparse.csr_matrix(a), (25, 15), asarray=False)
    assert_allclose(sd.matmul(tiles, np.ones(40)).compute(), a.sum(1))


@pytest.mark.parametrize(
    ("sparse", "dense", "expected"),
    [("f4", "f4", "f4"), ("f4", "f8", "f8"), ("c8", "f4", "c8"), ("i1", "?", "i8"), ("i1", "f2", "f2")],
)
@pytest.mark.parametrize("transpose", [False, True])
def test_the_dtype_is_known_beforehand_and_rounded_once(rng, sparse, dense, expected, transpose):
    a, x = rng.integers(100, size=(64, 64)).astype(sparse), rng.integers(9, size=64).astype(dense)
    result = sd.matmul(sd.from_scipy(scipy.sparse.csr_array(a), 16), x, transpose=transpose)
    assert result.dtype == expected
    exact = (a.T if transpose else a).real.astype(int) @ x.astype(int)
    assert_array_equal(result.compute(), exact.astype(expected), strict=True)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (3, 3)])
def test_matrices_without_entries(shape):
    a = sd.from_scipy(scipy.sparse.csr_array(shape), 2)
    assert_array_equal(sd.matmul(a, np.ones(shape[1])).compute(), np.zeros(shape[0]))
    assert_array_equal(sd.matmul(a, np.ones(shape[0]), transpose=True).compute(), np.zeros(shape[1]))
    assert sd.masked_matmul(np.ones((shape[0], 2)), np.ones((2, shape[1])), a).compute().nnz == 0


def test_from_scipy_balances_entries_and_not_rows():
    lengths = np.r_[300, np.full(30, 10), np.ones(300, int)]
    a = scipy.sparse.csr_array(np.arange(300) < lengths[:, None])
    assert sd.from_scipy(a, 3).chunks == ((1, 30, 300), (300,))
    assert [block.compute().nnz for block in sd.from_scipy(a.tocoo(), 7).blocks] == [300] + [100] * 6
    assert sd.from_scipy(a[:4], 9).chunks[0] == (1, 1, 1, 1)


def test_later_writes_to_the_operands_change_nothing(a):
    x, expected = np.ones(40), a.sum(1)
    result = sd.matmul(sd.from_scipy(a, 1), x)
    a.data[:], x[:] = 0, 0
    assert_allclose(result.compute(), expected)


def test_transposed_products_sum_in_a_tree(a):
    graph = dict(sd.matmul(sd.from_scipy(a, 60), np.ones(60), transpose=True).dask)
    assert max(len(dask.core.get_dependencies(graph, key)) for key in graph) <= 4


def test_tasks_run_on_one_thread_and_nothing_runs_early(a, monkeypatch):
    seen, before = [], so.get_num_threads()
    for name in ("matmul", "masked_matmul"):
        real = getattr(so, name)
        monkeypatch.setattr(so._products, name, lambda *args, f=real: seen.append(so.get_num_threads()) or f(*args))
    blocks, x, y = sd.from_scipy(a, 2), np.ones((60, 2)), np.ones((2, 40))
    results = sd.matmul(blocks, y.T), sd.matmul(blocks, x, transpose=True), sd.masked_matmul(x, y, blocks)
    assert seen == []
    for scheduler in ("threads", "synchronous"):
        dask.compute(results, scheduler=scheduler)
    assert (seen, so.get_num_threads()) == ([1] * 12, before)


def test_bad_arguments_are_refused_at_once(a):
    blocks, x, corrupt = sd.from_scipy(a, 2), np.ones((60, 2)), a.copy()
    corrupt.indices[0], unknown = 40, da.ones(50)[da.ones(50) > 0]
    calls = [
        (TypeError, "a must be a SciPy", lambda: sd.from_scipy(x, 2)),
        (TypeError, "blocks must be an integer", lambda: sd.from_scipy(a, 2.0)),
        (ValueError, "blocks must be at least 1", lambda: sd.from_scipy(a, 0)),
        (ValueError, r"a.indices\[0\] is 40", lambda: sd.from_scipy(corrupt, 2)),
        (TypeError, "a must be a Dask array", lambda: sd.matmul(a, x)),
        (TypeError, "a must have SciPy sparse blocks", lambda: sd.matmul(da.ones((3, 60)), x)),
        (TypeError, "x must be a dense array", lambda: sd.matmul(blocks, blocks, transpose=True)),
        (ValueError, "x must be .40,.", lambda: sd.matmul(blocks, x)),
        (ValueError, "x must be .60,.", lambda: sd.matmul(blocks, x[..., None], transpose=True)),
        (ValueError, "x has chunks of unknown size", lambda: sd.matmul(blocks, unknown)),
        (ValueError, "x and y must have shapes", lambda: sd.masked_matmul(x, x, blocks)),
        (ValueError, "mask must have the shape", lambda: sd.masked_matmul(x, x.T, blocks)),
        (TypeError, "cannot hold", lambda: sd.masked_matmul(x.astype("f2"), np.ones((2, 40), "f2"), blocks)),
    ]
    for error, message, call in calls:
        with pytest.raises(error, match=message):
            call()


def test_a_cluster_handles_more_than_a_worker_holds_and_survives_a_restart(rng, tmp_path):
    distributed = pytest.importorskip("distributed")
    blocks, rows, columns, per_row, limit = 64, 2000, 5000, 400, 500e6
    assert blocks * rows * per_row * (8 + 4) > limit
    gate = tmp_path / "open"

    def block(number):  # Local functions travel by value, so workers need not import this module.
        # The gate counts blocks as they start, since the scheduler may take them in any order.
        (tmp_path / f"started-{number}").touch()
        while len(list(tmp_path.glob("started-*"))) > blocks // 2 and not gate.exists():
            time.sleep(0.02)
        source = np.random.default_rng(number)
        arrays = source.random(rows * per_row), source.integers(columns, size=rows * per_row, dtype=np.int32)
        return scipy.sparse.csr_array((*arrays, np.arange(rows + 1, dtype=np.int32) * per_row), (rows, columns))

    def fingerprint(sampled):
        return np.array([[sampled.data @ np.arange(sampled.nnz)]])

    meta = scipy.sparse.csr_array((0, 0))
    a = da.concatenate([da.from_delayed(dask.delayed(block)(i), (rows, columns), meta=meta) for i in range(blocks)])
    x, y = rng.random((blocks * rows, 2)), rng.random((columns, 2))
    sampled = sd.masked_matmul(x, y.T, a).map_blocks(fingerprint, chunks=(1, 1), meta=np.empty((0, 0)))
    lazy = [sd.matmul(a, y), sd.matmul(a, x, transpose=True), sampled]
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": limit, "local_directory": tmp_path}
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(**options, **local) as cluster, distributed.Client(cluster) as client:
        futures = client.compute(lazy)
        deadline = time.monotonic() + 120
        while not (holders := [worker for worker, keys in client.has_what().items() if has_products(keys)]):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert not any(future.done() for future in futures)  # The gate holds half of the blocks back.
        gate.touch()
        assert client.restart_workers(holders[:1]) == {holders[0]: "OK"}
        runs = [client.gather(futures)]
        client.cancel(futures)
        runs.append(dask.compute(*lazy))

    expected = [[], 0, []]
    for i, part in enumerate(np.split(x, blocks)):
        piece = block(i)
        expected[0].append(piece @ y)
        expected[1] += piece.T @ part
        piece.data = sum(np.repeat(part[:, k], per_row) * y[piece.indices, k] for k in range(2))
        expected[2].append(fingerprint(piece))
    for results in runs:
        for got, right in zip(results, (np.vstack(each) for each in expected), strict=True):
            assert_allclose(got, right, rtol=1e-11)


def has_products(keys):
    return any("product" in str(key) for key in keys)
