"""Worker processes follow the switch."""

import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor

def work(_=None):
    import numpy as np, scipy.sparse as sp

    assert (sp.eye_array(3, format="csr") @ np.ones(3)).sum() == 3
    so = sys.modules.get("sparseops")
    return so and (so.info()["accelerate"]["taken"] > before(so), so.get_num_threads())

def before(so, counts=[0]):
    counts.append(so.info()["accelerate"]["taken"])
    return counts[-2]

if __name__ == "__main__":
    import sparseops as so
"""


@pytest.fixture
def output(tmp_path, monkeypatch):
    def run(body):
        monkeypatch.setenv("OMP_NUM_THREADS", "6")
        (tmp_path / "job.py").write_text(PROGRAM + body)
        return subprocess.check_output([sys.executable, tmp_path / "job.py"], text=True, timeout=120).splitlines()

    return run


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_of_multiprocessing_have_it_on_and_share_the_threads(output, method):
    body = f"""
    context = multiprocessing.get_context("{method}")
    with so.accelerate():
        with context.Pool(2) as pool, ProcessPoolExecutor(3, context) as executor:
            print(pool.apply(work), executor.submit(work).result(), "Worker processes" in str(so.report()))
    with context.Pool(1) as pool:
        print((pool.apply(work) or [False])[0])
"""
    assert output(body) == ["(True, 3) (True, 2) True", "False"]


def test_joblibs_tasks_follow_the_switch_as_it_was_when_they_were_submitted(output):
    pytest.importorskip("joblib")
    body = """
    from joblib import Parallel, delayed

    def taken():
        import numpy as np, scipy.sparse as sp, sparseops

        before = sparseops.info()["accelerate"]["taken"]
        sp.eye_array(3, format="csr") @ np.ones(3)
        return sparseops.info()["accelerate"]["taken"] - before

    for is_on in (False, True, False):
        handle = so.accelerate()
        is_on or handle.undo()
        print(Parallel(2)(delayed(taken)() for _ in range(4)))
        handle.undo()
"""
    assert output(body) == ["[0, 0, 0, 0]", "[1, 1, 1, 1]", "[0, 0, 0, 0]"]
