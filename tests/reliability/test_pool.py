"""The pool of workers: its protocol, and what it costs while there is nothing to do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SOURCES = HERE.parents[1] / "src_c"
# An older ThreadSanitizer dies before `main` in most of the address layouts that a newer Linux draws.
MOST_STARTS = 500

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

THREADS = """
    import os, time
    import numpy as np
    import sparseops as so

    def threads():
        return set(map(int, os.listdir("/proc/self/task")))

    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def compute(x=np.zeros(1 << 20)):
        assert np.asarray(so.maximum(x, 1)).all()

    before = threads()
"""


@pytest.mark.skipif(not SOURCES.is_dir(), reason="compiles headers of src_c")
def test_pool_has_no_race_and_loses_no_task(tmp_path):
    program = tmp_path / "pool_stress"
    flags = ["-std=c11", "-O1", "-g", "-fsanitize=thread", "-no-pie", f"-I{SOURCES}"]
    subprocess.run(["cc", *flags, HERE / "pool_stress.c", "-o", program, "-lm"], check=True)
    for _ in range(MOST_STARTS):
        done = subprocess.run(program, env={"TSAN_OPTIONS": "halt_on_error=1"}, capture_output=True, timeout=300)
        if done.stdout:
            break
    assert (done.returncode, done.stdout) == (0, b"started\npassed\n"), done.stderr.decode()


def test_idle_workers_use_no_cpu_and_then_end_until_they_are_needed(python):
    script = """
    so.set_num_threads(8)
    for _ in range(2):
        compute()
        assert len(threads() - before) == 7
        start = time.process_time() - time.thread_time()
        wait_until(lambda: threads() == before)
        assert time.process_time() - time.thread_time() - start < 0.1
    """
    python(THREADS + script, OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="passive")


def test_work_is_not_cut_for_threads_that_have_no_core(python):
    script = """
    from sparseops._backends.cpu.runtime import threads_with_cores

    so.set_num_threads(64)
    assert 1 <= threads_with_cores() <= len(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    so.set_num_threads(16)
    assert (so.get_num_threads(), threads_with_cores()) == (16, 1)
    """
    python(THREADS + script)


def test_a_process_exits_cleanly_while_workers_compute(python):
    script = """
    import threading

    def compute_forever():
        while True:
            compute()
            started.set()

    so.set_num_threads(8)
    started = threading.Event()
    threading.Thread(target=compute_forever, daemon=True).start()
    started.wait()
    compute()
    print("done")
    """
    assert python(THREADS + script) == "done"


def test_python_threads_share_the_workers_and_a_fork_ends_them(python):
    script = """
    from concurrent.futures import ThreadPoolExecutor

    so.set_num_threads(4)
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda _: compute(), range(50)))
        assert len(threads() - before) <= 5 + 3
    compute()
    workers = threads() - before
    if not os.fork():
        os._exit(0)
    time.sleep(0.3)  # Linux lists a thread for a moment after it has ended.
    assert workers and not workers & threads()
    """
    python(THREADS + script, OPENBLAS_NUM_THREADS="1")


def test_tensors_use_pytorchs_threads_and_arrays_soon_leave_them(python):
    pytest.importorskip("torch")
    script = """
    import torch

    tensor = torch.zeros(1 << 20).exp()
    before = threads()
    for _ in range(100):
        compute(tensor)
    assert threads() == before
    for _ in range(100):
        compute()
    assert threads() - before
    wait_until(lambda: compute() or len(threads() - before) == 1)  # A trial thread may be slow to leave the list.
    """
    python(THREADS + script, OMP_NUM_THREADS="2")


@pytest.mark.skipif(sys.platform == "linux" and len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("bound", ["true", "false"])
def test_workers_keep_the_cores_that_openmp_gives_them(python, bound):
    script = f"""
    for _ in range(200):
        compute()
    own, cores = os.sched_getaffinity(0), lambda: list(map(os.sched_getaffinity, threads() - before))
    assert cores()
    wait_until(lambda: any(each.isdisjoint(own) for each in cores()) if {bound == "true"} else cores() == [own])
    """
    python(THREADS + script, OMP_NUM_THREADS="2", OMP_PROC_BIND=bound)
