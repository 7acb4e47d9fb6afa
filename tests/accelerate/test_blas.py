"""What becomes of BLAS's threads. threadpoolctl is the independent witness."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from accelerate.counting import counted
from threadpoolctl import ThreadpoolController

import sparseops as so
from sparseops._integrations.accelerate import hold

# In MKL, threadpoolctl's limits are a thread's own, and would hide the process's count.
BLAS = ThreadpoolController().select(internal_api="openblas")
A, X = sp.eye_array(100_000, format="csr"), np.ones(100_000)
NORMAL, PATIENCE = 3, 30

pytestmark = [
    pytest.mark.usefixtures("two_threads"),
    pytest.mark.skipif(not BLAS, reason="needs OpenBLAS"),
]


def threads():
    """None if the libraries differ, as they do for a moment when a hold ends."""
    counts = {library["num_threads"] for library in BLAS.info()}
    return counts.pop() if len(counts) == 1 else None


def repeat_until(step, count):
    deadline = time.monotonic() + PATIENCE
    while threads() != count:
        assert time.monotonic() < deadline
        step()


@pytest.fixture(autouse=True)
def _normal_count():
    with BLAS.limit(limits=NORMAL):
        yield
        assert threads() == NORMAL


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only when it is told to. `rivals` is the number of cores that other threads keep busy."""
    clock = SimpleNamespace(now=1.0, rivals=1, used=0.0)

    def wait(seconds):
        clock.now, clock.used = clock.now + seconds, clock.used + seconds * clock.rivals

    clock.wait = wait
    monkeypatch.setattr(hold, "monotonic", lambda: clock.now)
    monkeypatch.setattr(hold.runtime, "rivals_cpu_time", lambda: clock.used)
    return clock


@pytest.fixture
def alternate(clock, monkeypatch):
    """Takes turns at a product and at other work, which last that long on the clock."""

    def run(product, between, turns):
        monkeypatch.setattr("sparseops._integrations.accelerate.operators.product", lambda *_: clock.wait(product))
        for _ in range(turns):
            clock.wait(between)
            A @ X

    return run


def test_a_number_holds_throughout_and_none_leaves_it_alone(alternate):
    with so.accelerate(blas_threads=None):
        alternate(0.01, 0.001, 10)
        assert threads() == NORMAL
        with so.accelerate(blas_threads=2):
            with so.accelerate(blas_threads=1):
                assert threads() == 1
            with so.accelerate():
                alternate(0.01, 0.001, 10)
                assert threads() == 2
        assert threads() == NORMAL


def test_a_solver_is_given_the_cores_and_dense_work_gets_them_back():
    with so.accelerate():
        assert threads() == NORMAL
        repeat_until(lambda: [X @ X, *(A @ X for _ in range(50))], 1)
        repeat_until(lambda: X @ X, NORMAL)


@pytest.mark.parametrize(
    ("product", "between", "rivals", "expected"),
    [(0.001, 0.001, 1, 1), (1, 0.05, 1, 1), (0.001, 0.001, 0, NORMAL), (0.001, 0.01, 1, NORMAL), (0.5, 1, 1, NORMAL)],
)
def test_a_hold_needs_busy_rivals_and_frequent_products(clock, alternate, product, between, rivals, expected):
    clock.rivals = rivals
    with so.accelerate():
        alternate(product, between, 20)
        assert threads() == expected


def test_a_few_products_between_long_dense_calls_begin_no_hold(alternate):
    with so.accelerate():
        for _ in range(3):
            alternate(0.005, 1, 1)
            alternate(0.005, 0, 5)
        assert threads() == NORMAL


@pytest.mark.parametrize(("rivals", "ours", "rests"), [(1, 2, True), (0.1, 2, False), (1, 16, False)])
def test_products_give_way_to_rivals_that_fill_the_cores(clock, alternate, monkeypatch, rivals, ours, rests):
    clock.rivals, begun = rivals, []
    so.set_num_threads(ours)
    monkeypatch.setattr(hold.runtime, "rest", lambda: begun.append(clock.now))
    with so.accelerate():
        alternate(0.001, 0.1, 3)
    assert len(begun) == 3 * rests


def test_one_thread_of_ours_needs_no_hold(alternate):
    so.set_num_threads(1)
    with so.accelerate():
        alternate(0.01, 0.001, 10)
        assert threads() == NORMAL


def test_a_hold_ends_when_products_pause_and_leaves_no_thread_or_patch(clock, alternate):
    before = [dict(vars(type(library))) for library in BLAS.lib_controllers]
    with so.accelerate():
        for _ in range(2):
            alternate(0.01, 0.001, 20)
            assert threads() == 1
            clock.wait(0.2)
            repeat_until(lambda: time.sleep(0.01), NORMAL)
    for thread in threading.enumerate():
        if thread.name == "sparseops-blas":
            thread.join(PATIENCE)
            assert not thread.is_alive()
    assert [dict(vars(type(library))) for library in BLAS.lib_controllers] == before


def test_a_threadpoolctl_limit_that_begins_during_a_hold_is_kept_and_then_ends(clock, alternate):
    with so.accelerate():
        for limit in (1, 2):
            alternate(0.01, 0.001, 20)
            assert threads() == 1
            with BLAS.limit(limits=limit):
                clock.wait(1)
                time.sleep(0.15)
                assert threads() == limit
                alternate(0.01, 0.001, 20)
            assert threads() == NORMAL


def test_no_hold_begins_if_nothing_could_end_it(alternate, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with so.accelerate():
        alternate(0.01, 0.001, 10)
        assert threads() == NORMAL


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_child_forked_during_a_hold_has_all_its_threads_and_the_acceleration(alternate, monkeypatch):
    with so.accelerate() as handle:
        alternate(0.01, 0.001, 10)
        assert threads() == 1
        if not (child := os.fork()):
            try:
                signal.alarm(PATIENCE)
                monkeypatch.undo()
                with counted() as counts:
                    assert (A @ X == 1).all()
                    assert threads() == NORMAL
                    ThreadPoolExecutor(1).submit(handle.undo).result()
                    A @ X
                os._exit(counts != {"taken": 1, "left": 0})
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


def test_dense_results_stay_right_while_holds_come_and_go(alternate, rng):
    square = rng.integers(3, size=(200, 200)) + 600 * np.eye(200)
    expected = square.astype(int) @ square.astype(int)

    def multiply_and_solve():
        for _ in range(3):
            np.testing.assert_array_equal(square @ square, expected)
            np.testing.assert_allclose(np.linalg.solve(square, expected), square, atol=1e-9)
            np.testing.assert_allclose(scipy.linalg.solve(square, expected), square, atol=1e-9)

    with BLAS.limit(limits=2), ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(multiply_and_solve) for _ in range(2)]
        while not all(job.done() for job in jobs):
            with so.accelerate():
                alternate(0.01, 0.001, 3)
                time.sleep(0.001)
            time.sleep(0.001)
        for job in jobs:
            job.result()
