"""What becomes of BLAS's threads. threadpoolctl is the independent witness."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import cg
from switch.counting import counted
from threadpoolctl import ThreadpoolController

import sparseops as so

# In MKL, threadpoolctl's limits are a thread's own, and would hide the process's count.
BLAS = ThreadpoolController().select(internal_api="openblas")
A, X = sp.eye_array(100_000, format="csr"), np.ones(100_000)
NORMAL, PATIENCE = 3, 30
SPIN = """
import ctypes, os, threading, time
import numpy as np, sparseops as so, threadpoolctl

def spins():
    return sorted({each.dynlib.openblas_thread_timeout() for each in threadpoolctl.ThreadpoolController().select(internal_api="openblas").lib_controllers})

def spins_long():
    'Whether other threads use the CPU after a product has returned.'
    np.ones((400, 400)) @ np.ones((400, 400))
    start = time.process_time()
    time.sleep(0.3)
    return time.process_time() - start > 0.005
"""  # noqa: E501

pytestmark = [
    pytest.mark.usefixtures("two_threads"),
    pytest.mark.skipif(not BLAS, reason="needs OpenBLAS"),
]


def threads():
    (count,) = {library["num_threads"] for library in BLAS.info()}
    return count


@pytest.fixture(autouse=True)
def _normal_count():
    with BLAS.limit(limits=NORMAL):
        yield
        assert threads() == NORMAL


def test_a_number_holds_throughout_and_none_leaves_it_alone():
    with so.accelerate(blas_threads=None):
        assert threads() == NORMAL
        with so.accelerate(blas_threads=2):
            with so.accelerate(blas_threads=1):
                assert threads() == 1
            with so.accelerate():
                assert threads() == 2
        assert threads() == NORMAL


def test_a_solver_keeps_blass_threads_and_gives_the_same_bits_on_every_run():
    a = sp.diags_array([-1.0, -1, 4.01, -1, -1], offsets=[-300, -1, 0, 1, 300], shape=A.shape, format="csr")
    seen, results = set(), set()
    for ours in (1, 2, 2, 5):
        so.set_num_threads(ours)
        with BLAS.limit(limits=2), so.accelerate():
            results.add(cg(a, X, maxiter=10, rtol=0, callback=lambda _: seen.add(threads()))[0].tobytes())
    assert (seen, len(results)) == ({2}, 1)


def test_idle_threads_sleep_sooner_while_it_is_on_also_in_a_blas_that_is_loaded_later(python):
    script = """
with so.accelerate():
    import scipy.linalg
    time.sleep(0.2)
    print(spins(), spins_long(), "OPENBLAS_THREAD_TIMEOUT" in os.environ)
print(spins(), ctypes.CDLL(None).getenv(b"OPENBLAS_THREAD_TIMEOUT"))
"""
    assert python(SPIN + script, OPENBLAS_NUM_THREADS="2") == "[20] False False\n[28] 0"


def test_a_spin_that_the_user_chose_is_kept(python):
    assert python(SPIN + "so.accelerate(); print(spins())", OPENBLAS_THREAD_TIMEOUT="20") == "[20]"


def test_blas_is_left_alone_beside_another_thread_and_the_report_says_so(python):
    script = """
threading.Thread(target=threading.Event().wait, daemon=True).start()
so.accelerate()
print(spins(), "OPENBLAS_THREAD_TIMEOUT" in str(so.report()))
"""
    assert python(SPIN + script) == "[0] True"


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_child_has_all_of_blass_threads_and_the_switch():
    with so.accelerate() as handle:
        if not (child := os.fork()):
            try:
                signal.alarm(PATIENCE)
                with counted() as counts:
                    assert (A @ X == 1).all()
                    assert threads() == NORMAL
                    ThreadPoolExecutor(1).submit(handle.undo).result()
                    A @ X
                os._exit(counts != {"taken": 1, "left": 0})
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("choice", ["auto", 1])
def test_dense_results_stay_right_while_another_thread_turns_the_switch(choice, rng):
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
            with so.accelerate(blas_threads=choice):
                A @ X
        for job in jobs:
            job.result()
