"""Forked and spawned workers."""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from reliability.workload import CALLS, Workload

import sparseops as so

# Python 3.12 warns of any fork in a process with threads, which is the very thing under test.
pytestmark = [pytest.mark.usefixtures("two_threads"), pytest.mark.filterwarnings("ignore:.*multi-threaded")]
PATIENCE = 60


def exit_code_of_fork(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(PATIENCE)
    code = child.exitcode
    child.kill()
    return code


def test_child_forked_after_a_parallel_call_computes():
    work = Workload()
    matrix = work.matrix()
    work.check_all(matrix)

    def in_child():
        assert so.get_num_threads() == 1
        work.check_all(matrix)
        so.set_num_threads(4)
        work.check_all(work.matrix())
        assert sys.platform != "linux" or len(os.listdir("/proc/self/task")) >= 4
        assert exit_code_of_fork(lambda: work.check_all(matrix)) == 0

    assert exit_code_of_fork(in_child) == 0
    assert so.get_num_threads() == 2
    work.check_all(matrix)


def test_child_forked_while_another_thread_is_in_a_kernel_computes():
    work, stop = Workload(), threading.Event()
    work.check_all(work.matrix())
    matrices = [work.matrix()]

    def keep_busy():
        while not stop.is_set():
            matrices[0] = work.matrix()
            for name in CALLS:
                work.run(name, matrices[0])

    thread = threading.Thread(target=keep_busy)
    thread.start()
    try:
        for _ in range(5):
            assert exit_code_of_fork(lambda: work.check_all(matrices[0])) == 0
    finally:
        stop.set()
        thread.join()


def test_spawned_worker_takes_and_returns_pickled_matrices():
    work = Workload()
    matrix = work.matrix()
    work.check_all(matrix)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(os.getpid) != os.getpid()
        work.check("mv", pool.apply_async(so.mv, (matrix.tocsr(), work.vector)).get(PATIENCE))
        sampled = pool.apply_async(so.masked_matmul, (work.features, work.features.T, matrix)).get(PATIENCE)
    assert isinstance(sampled, so.COO)
    work.check("masked_matmul", sampled.data)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_data_loader_workers_compute():
    torch = pytest.importorskip("torch")
    work = Workload()
    matrix = work.matrix()
    work.check_all(matrix)
    assert torch.ones(1 << 20).sum() == 1 << 20  # Starts PyTorch's own threads.
    loader = torch.utils.data.DataLoader(
        list(CALLS),
        collate_fn=lambda names: work.run(names[0], matrix),
        num_workers=2,
        multiprocessing_context="fork",
        timeout=PATIENCE,
    )
    for name, result in zip(CALLS, loader, strict=True):
        work.check(name, result)


FORK = """
    import os, signal

    def in_child(work):
        if not (child := os.fork()):
            signal.alarm(20)
            work()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0

    def ours():
        from reliability.workload import Workload

        work = Workload()
        work.check_all(work.matrix())

    def ours_on_tensors():
        import numpy, torch, sparseops as so

        assert so.maximum(torch.from_numpy(numpy.zeros(1 << 21)), 1).numpy().all()

    def pytorchs():
        import torch

        assert torch.zeros(1 << 21).exp().sum() == 1 << 21
"""


@pytest.mark.parametrize("imports", ["torch, sparseops", "sparseops, torch"])
def test_pytorch_computes_in_a_child_after_our_kernels_have_run(python, imports):
    pytest.importorskip("torch")
    python(f"{FORK}\n    import {imports}\n    for _ in range(2): ours(), in_child(pytorchs)", OMP_NUM_THREADS="2")


def test_pytorchs_pool_is_emptied_for_a_fork_and_not_joined_in_the_child(python):
    pytest.importorskip("torch")
    script = """
    import torch, sparseops as so
    ours_on_tensors(), in_child(pytorchs)
    pytorchs(), in_child(lambda: (so.set_num_threads(2), ours_on_tensors()))
    """
    python(FORK + script, OMP_NUM_THREADS="2")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_child_may_be_the_first_to_import_us_after_pytorch_has_run(python):
    pytest.importorskip("torch")
    python(f"{FORK}\n    pytorchs(), in_child(ours), in_child(lambda: in_child(ours))", OMP_NUM_THREADS="2")


def test_child_that_is_the_first_to_load_openmp_has_all_its_threads(python):
    if python("import numpy, threadpoolctl; print('openmp' in str(threadpoolctl.threadpool_info()))") == "True":
        pytest.skip("this NumPy loads OpenMP in the parent")
    script = "in_child(lambda: (ours(), print(__import__('sparseops').get_num_threads(), flush=True)))"
    assert python(f"{FORK}\n    {script}", OMP_NUM_THREADS="3") == "3"


def test_forks_disturb_neither_our_next_call_nor_another_threads():
    work, stop = Workload(), threading.Event()
    matrix = work.matrix()

    def keep_busy():
        while not stop.is_set():
            work.check("matmul", work.run("matmul", matrix))

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            for _ in range(20):
                work.check("matmul", work.run("matmul", matrix))
                assert exit_code_of_fork(lambda: None) == 0
        finally:
            stop.set()
        busy.result()
