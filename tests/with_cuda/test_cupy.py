"""Launch plans under CuPy's rules for views, streams and its memory pool: on the imitation, and on a GPU on CuPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from with_cuda.imitated_cupy import imitate_cupy

import sparseops as so
from sparseops._backends.cuda.launch_plans import LaunchPlan

N = 24
# Row 0 is long enough to be cut, so that a product needs scratch.
ROW, COL = np.random.default_rng(0).integers(0, N, (2, 600)) * [np.arange(600) % 2, np.ones(600, int)]
VALUES = np.random.default_rng(1).integers(1, 4, ROW.size).astype(np.float32)
DENSE = so.COO(ROW, COL, VALUES, shape=(N, N)).toarray()


@pytest.fixture(
    params=[pytest.param("imitated", marks=pytest.mark.cuda), pytest.param("real", marks=pytest.mark.hardware)]
)
def cupy(request, monkeypatch, pooled):
    return imitate_cupy(monkeypatch) if request.param == "imitated" else pytest.importorskip("cupy")


@pytest.fixture(autouse=True)
def plan_runs(monkeypatch):
    """Fails a test in which no launch plan served a call."""
    served, run = [], LaunchPlan.run

    def counted(plan, addresses, out):
        result = run(plan, addresses, out)
        served.append(result is not None)
        return result

    monkeypatch.setattr(LaunchPlan, "run", counted)
    yield
    assert any(served)


def matrix_in(cupy):
    """A matrix whose indices, values and cached forms are in CuPy's pool."""
    return so.COO(*map(cupy.asarray, (ROW, COL, VALUES)), shape=(N, N))


def numbers(rng, *shape):
    return rng.integers(-3, 4, shape).astype(np.float32)


def overwrite_idle_blocks(cupy):
    """Take the blocks that the current stream's arena has, fill them on that stream, and wait for only that."""
    taken = [cupy.empty((size,), np.uint8) for size in range(512, 8192, 512) for _ in range(8)]
    for array in taken:
        array.data.memset_async(0xFF, array.nbytes)
    cupy.cuda.get_current_stream().synchronize()


VIEWS = {
    "columns": lambda x, xp: x[:N, 4:12],
    "unaligned columns": lambda x, xp: x[:N, 1:9],
    "later rows": lambda x, xp: x[N:, :8],
    "reversed": lambda x, xp: x[::-2, ::-3],
    "transposed": lambda x, xp: x[:8, :N].T,
    "one column": lambda x, xp: x[1::2, 5],
    "broadcast": lambda x, xp: xp.broadcast_to(x[3, :8], (N, 8)),
}


def test_views_are_read_where_they_lie_on_every_call(cupy, rng):
    a = matrix_in(cupy)
    for _ in range(3):
        base = cupy.asarray(host := numbers(rng, 2 * N, N))
        for view in VIEWS.values():
            assert_array_equal((a @ view(base, cupy)).get(), DENSE @ view(host, np))
            assert_array_equal((view(base, cupy).T @ a).get(), view(host, np).T @ DENSE)


def test_a_view_as_out_is_written_and_the_rest_of_its_base_is_not(cupy, rng):
    a = matrix_in(cupy)
    for start in (0, 4, 8, 3, 7, 4):
        base = cupy.asarray(host := numbers(rng, 2 * N, 16))
        for source in (np.s_[N:, :4], np.s_[:N, 2:6]):  # The second lies between the rows of `out`, or in them.
            so.matmul(a, base[source], out=base[:N, start : start + 4])
            host[:N, start : start + 4] = DENSE @ host[source]
        assert_array_equal(base.get(), host)


def test_empty_operands_have_no_address(cupy, rng):
    empty = so.COO(*[cupy.asarray(np.zeros(0, int))] * 2, shape=(N, 0))
    for _ in range(3):
        bias, x = cupy.asarray(host := numbers(rng, 8)), cupy.empty((0, 8), np.float32)
        assert x.data.ptr == 0
        assert_array_equal(so.addmm(bias, empty, x).get(), np.tile(host, (N, 1)))


def test_each_result_keeps_its_block_from_the_pool(cupy, rng):
    a, hosts = matrix_in(cupy), numbers(rng, 4, 8, N)
    rows = [(cupy.asarray(host) @ a)[1] for host in hosts]
    overwrite_idle_blocks(cupy)
    assert_array_equal([row.get() for row in rows], hosts[:, 1] @ DENSE)


@pytest.mark.parametrize("non_blocking", [False, True])
def test_operands_and_scratch_are_not_reused_before_the_kernels_ran(cupy, rng, non_blocking):
    with cupy.cuda.Stream(non_blocking=non_blocking):
        a = matrix_in(cupy)
        for host in numbers(rng, 4, N, 8):
            result = a @ cupy.asarray(host)
            overwrite_idle_blocks(cupy)
            assert_array_equal(result.get(), DENSE @ host)


def test_a_plan_follows_the_stream_of_each_call_and_thread(cupy, rng):
    a = matrix_in(cupy)

    def multiply(host):
        with cupy.cuda.Stream(non_blocking=True):
            return (a @ cupy.asarray(host)).get()

    hosts = numbers(rng, 8, N, 8)
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal([*map(multiply, hosts[:4]), *pool.map(multiply, hosts[4:])], DENSE @ hosts)


def test_a_dropped_matrix_is_not_reused_on_its_stream_while_another_needs_it(cupy, rng):
    own, other = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    with own:
        a = matrix_in(cupy)
        for host in numbers(rng, 2, N, 8):
            (a @ cupy.asarray(host)).get()
    with other:
        result = a @ cupy.asarray(host)
    del a
    with own:
        overwrite_idle_blocks(cupy)
    with other:
        assert_array_equal(result.get(), DENSE @ host)
