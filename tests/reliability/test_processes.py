"""Forked and spawned workers."""

import multiprocessing
import os
import threading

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
        work.check_all(matrix)
        so.set_num_threads(4)
        work.check_all(work.matrix())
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
