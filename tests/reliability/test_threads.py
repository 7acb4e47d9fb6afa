"""Python threads that share the library."""

import ctypes.util
import platform
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse
from reliability.workload import CALLS, Workload

import sparseops as so

pytestmark = pytest.mark.usefixtures("two_threads")
THREADS = 8
ROUND_UP = {"x86_64": 0x800, "aarch64": 0x400000}  # FE_UPWARD


@contextmanager
def switch_interval(seconds):
    before = sys.getswitchinterval()
    sys.setswitchinterval(seconds)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


def all_at_once(work, arguments):
    barrier = threading.Barrier(THREADS)

    def start_together(argument):
        barrier.wait()
        return work(argument)

    with switch_interval(1e-6), ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(start_together, arguments))


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_eight_threads_build_the_same_caches(name, compressed):
    work = Workload()
    if compressed:
        order = np.argsort(work.row, kind="stable")
        work.row, work.col = work.row[order], work.col[order]
    for _ in range(3):
        matrix = work.matrix().tocsr() if compressed else work.matrix()
        for result in all_at_once(lambda a: work.run(name, a), [matrix] * THREADS):
            work.check(name, result)


def test_eight_threads_build_different_caches():
    work = Workload()
    matrix, names = work.matrix(), list(CALLS)
    orders = [names[i:] + names[:i] for i in range(THREADS)]
    for results in all_at_once(lambda order: {name: work.run(name, matrix) for name in order}, orders):
        for name, result in results.items():
            work.check(name, result)


def test_threads_may_evict_each_others_elementwise_plans():
    x = np.arange(3000)

    def check_lengths(first):
        return all(np.array_equal(so.maximum(x[:n], 700), np.maximum(x[:n], 700)) for n in range(first, 3000, 4))

    assert all(all_at_once(check_lengths, range(THREADS)))


def test_thread_count_may_change_during_calls():
    work = Workload()

    def set_and_check(count):
        so.set_num_threads(1 + count % 3)
        work.check_all(work.matrix())

    all_at_once(set_and_check, range(THREADS))


def lets_another_thread_run(call, seconds):
    """Whether `call` releases the GIL. With so long a switch interval, another thread runs only if it does."""
    ticks, stop = [0], threading.Event()

    def tick():
        while not stop.wait(1e-4):
            ticks[0] += 1

    with switch_interval(1000):
        thread = threading.Thread(target=tick)
        thread.start()
        before, deadline = ticks[0], time.monotonic() + seconds
        while ticks[0] == before and time.monotonic() < deadline:
            call()
        released = ticks[0] != before
        stop.set()
        thread.join()
    return released


@pytest.mark.parametrize("name", CALLS)
def test_kernels_release_the_gil(name):
    work = Workload()
    matrix = work.matrix()
    work.run(name, matrix)
    assert lets_another_thread_run(lambda: work.run(name, matrix), seconds=20)


def test_a_call_that_keeps_the_gil_would_be_noticed():
    assert not lets_another_thread_run(lambda: sum(range(10_000)), seconds=0.1)


@pytest.mark.skipif(platform.machine() not in ROUND_UP, reason="needs the number of the rounding mode")
def test_workers_round_as_the_caller_does():
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    a = so.asparse(scipy.sparse.eye_array(200_000, format="csr") * (1 + 2.0**-30))
    x = np.full((200_000, 4), 1 + 2.0**-30)
    nearest, above = 1 + 2.0**-29, 1 + 2.0**-29 + 2.0**-52
    assert (a @ x == nearest).all()
    libm.fesetround(ROUND_UP[platform.machine()])
    try:
        rounded_up = [(a @ x == above).all() for _ in range(20)]
    finally:
        libm.fesetround(0)
    assert all(rounded_up)
    assert all((a @ x == nearest).all() for _ in range(20))


def test_workers_flush_subnormals_as_the_caller_does_and_leave_pytorch_its_own_mode():
    torch = pytest.importorskip("torch")
    a = so.asparse(scipy.sparse.eye_array(200_000, format="csr") * 1e-160)
    x = np.full((200_000, 4), 1e-160)
    assert (a @ x).all()
    if not torch.set_flush_denormal(True):
        pytest.skip("the processor cannot flush subnormals")
    try:
        results = [(a @ x).view(np.int64).any() for _ in range(20)]
    finally:
        torch.set_flush_denormal(False)
    assert not any(results)
    assert (torch.from_numpy(x) * 1e-160).all()
