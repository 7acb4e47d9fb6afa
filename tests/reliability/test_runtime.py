"""Thread counts, the instruction set, and what importing costs."""

import os
import platform
import sys
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

import sparseops as so
from sparseops._backends.cpu.quota import cpu_quota, memory_limit

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
THREAD_COUNT = "import sparseops as so; print(so.get_num_threads())"
ISA = "import sparseops as so; print(so.info()['isa'])"
ISAS = ("baseline", "avx2", "avx512")


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("count", [1, 3, np.int8(5), 1024])
def test_thread_count_is_what_was_set(count):
    so.set_num_threads(count)
    assert so.get_num_threads() == so.info()["threads"] == count


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize(
    ("count", "error"),
    [(n, ValueError) for n in (0, -1, 1025, 2**70)] + [(n, TypeError) for n in (2.0, "2", None, True, np.ones(2, int))],
)
def test_bad_thread_count_changes_nothing(count, error):
    with pytest.raises(error, match="n must be"):
        so.set_num_threads(count)
    assert so.get_num_threads() == 2


@linux
def test_kernels_start_as_many_threads_as_were_set(python):
    script = """
        import os
        import sparseops as so
        from reliability.workload import Workload

        work = Workload(nnz=400_000)
        before = len(os.listdir("/proc/self/task"))
        for count in (1, 3):
            so.set_num_threads(count)
            work.run("gspmm", work.matrix())
            print(1 + len(os.listdir("/proc/self/task")) - before)
    """
    assert python(script).split() == ["1", "3"]


@pytest.mark.parametrize(("value", "count"), [("1", 1), ("5", 5), ("3,2", 3)])
def test_default_follows_omp_num_threads(python, value, count):
    assert int(python(THREAD_COUNT, OMP_NUM_THREADS=value)) == count


@linux
def test_default_follows_the_affinity(python):
    cores = os.sched_getaffinity(0)
    assert int(python(THREAD_COUNT)) == min(len(cores), cpu_quota() or len(cores))
    assert int(python(f"import os; os.sched_setaffinity(0, [{min(cores)}]); {THREAD_COUNT}")) == 1


def test_default_follows_the_cpu_quota(python):
    script = """
        import sys, types
        quota = sys.modules["sparseops._backends.cpu.quota"] = types.ModuleType("quota")
        quota.cpu_quota = lambda: 1
        import sparseops as so
        print(so.get_num_threads())
        so.set_num_threads(3)
        print(so.get_num_threads())
    """
    assert python(script).split() == ["1", "3"]


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/pod/job", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "800000 100000"}, 3),
        ("0::/as/the/host/names/it", {"cpu.max": "400000 100000"}, 4),
        ("4:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "250000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 3),
        ("4:cpu:/\n3:cpuset:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ("4:cpuacct,cpu:/", {"cpu,cpuacct/cpu.cfs_quota_us": "250000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 3),
        ("4:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": "200000", "cpu/job/cpu.cfs_period_us": "100000"}, 2),
        ("0::/my job", {"my job/cpu.max": "200000 100000"}, 2),
        ("1:name=systemd:/\n0::/job", {"unified/job/cpu.max": "200000 100000"}, 2),
        ("", {}, None),
    ],
)
def test_quota_is_read_from_control_groups(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert cpu_quota(root_with(tmp_path, groups, files)) == cores


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b", {"a/memory.max": "5000", "a/b/memory.max": "max"}),
        (
            "4:cpu:/\n3:memory:/job",
            {"memory/job/memory.limit_in_bytes": "5000", "memory/memory.limit_in_bytes": "9000"},
        ),
    ],
)
def test_memory_limit_is_read_from_control_groups(tmp_path, groups, files):
    assert memory_limit(root_with(tmp_path, groups, files)) == 5000


def root_with(folder, groups, files):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    return str(folder)


def test_threadpoolctl_limits_the_default_and_a_chosen_count(python):
    script = """
        import threadpoolctl
        import sparseops as so

        for _ in range(2):
            with threadpoolctl.threadpool_limits(2):
                print(so.get_num_threads())
            print(so.get_num_threads())
            so.set_num_threads(3)
    """
    assert python(script, OMP_NUM_THREADS="4").split() == ["2", "4", "2", "3"]


@pytest.mark.parametrize("imports", ["threadpoolctl, sparseops as so", "sparseops as so, threadpoolctl"])
def test_any_threadpoolctl_limit_holds_and_then_ends(python, imports):
    script = f"""
        import {imports}

        with threadpoolctl.threadpool_limits(1):
            so.set_num_threads(8)
            print(so.get_num_threads())
        for limit in (2, 4, 6, 100):
            with threadpoolctl.threadpool_limits(limit):
                so.set_num_threads(8)
                with threadpoolctl.threadpool_limits(1):
                    pass
                print(so.get_num_threads())
        with threadpoolctl.threadpool_limits(1, user_api="blas"):
            print(so.get_num_threads())
    """
    assert python(script, OMP_NUM_THREADS="4").split() == ["1", "2", "4", "6", "8", "8"]


def test_a_chosen_count_is_not_limited_by_the_one_that_pytorch_had(python):
    pytest.importorskip("torch")
    script = """
        import sparseops as so, threadpoolctl, torch

        torch.set_num_threads(1)
        so.set_num_threads(3)
        with threadpoolctl.threadpool_limits(1):
            print(so.get_num_threads())
        print(so.get_num_threads(), torch.get_num_threads())
    """
    assert python(script).split() == ["1", "3", "1"]


@linux
@pytest.mark.parametrize(("threads", "stack"), [(64, "8M"), (4, "1 g"), (200, "4096")])
def test_threads_that_cannot_start_are_done_without(python, threads, stack):
    script = f"""
        import os, resource
        import sparseops as so
        from reliability.workload import Workload

        so.set_num_threads(1)
        work = Workload(nnz=400_000)
        expected = work.run("gspmm", work.matrix())
        before, limits = len(os.listdir("/proc/self/task")), resource.getrlimit(resource.RLIMIT_AS)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20), limits[1]))
        so.set_num_threads({threads})
        for _ in range(3):
            assert (work.run("gspmm", work.matrix()) == expected).all()
        print(1 + len(os.listdir("/proc/self/task")) - before)
    """
    started = int(python(script, OMP_STACKSIZE=stack))
    assert started == 1 if stack == "1 g" else 1 < started < threads


@linux
def test_workers_that_another_library_ended_are_not_counted_on(python):
    pytest.importorskip("torch")
    script = """
        import os, resource, time
        import torch
        import sparseops as so
        from reliability.workload import Workload

        torch.set_num_threads(2)
        so.set_num_threads(32)
        work = Workload(nnz=400_000)
        matrix, work.features = work.matrix(), torch.from_numpy(work.features)
        expected = work.run("gspmm", matrix)
        before = len(os.listdir("/proc/self/task"))
        torch.ones(1 << 20).exp()
        deadline = time.monotonic() + 5
        while len(os.listdir("/proc/self/task")) > before - 30 and time.monotonic() < deadline:
            time.sleep(0.01)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (50 << 20),) * 2)
        assert (work.run("gspmm", matrix) == expected).all()
    """
    python(script, OMP_STACKSIZE="8M")


@pytest.mark.usefixtures("two_threads")
def test_other_libraries_keep_their_threads():
    before = threadpoolctl.threadpool_info()
    so.set_num_threads(7)
    so.maximum(np.ones(1 << 20), 0)
    assert "openmp" in {pool["user_api"] for pool in before}
    assert threadpoolctl.threadpool_info() == before


@linux
@pytest.mark.parametrize("cap", ["", *ISAS])
def test_instruction_set_is_the_best_that_processor_and_cap_allow(python, cap):
    flags = set(Path("/proc/cpuinfo").read_text().split()) if platform.machine() == "x86_64" else set()
    best = (flags >= {"avx2", "fma", "f16c", "bmi2"}) + (flags >= {"avx512f", "avx512bw", "avx512dq", "avx512vl"})
    assert python(ISA, SPARSEOPS_ISA=cap) == ISAS[min(best, ISAS.index(cap or "avx512"))]


def test_unknown_instruction_set_is_named(python):
    with pytest.raises(AssertionError, match=r"ValueError: SPARSEOPS_ISA must be one of baseline.* 'sse9'"):
        python(ISA, SPARSEOPS_ISA="sse9")


def test_info_describes_the_installation():
    info = so.info()
    assert (info["version"], info["cuda"]["available"]) == (so.__version__, so.cuda_available())
    assert info["cuda"]["available"] or info["cuda"]["reason"]


def test_importing_and_computing_load_nothing_optional_and_change_no_variable(python):
    script = """
        import os, sys
        import numpy
        modules, variables = set(sys.modules), dict(os.environ)
        import sparseops as so

        a = so.COO([0, 1], [1, 0], [2.0, 3.0], shape=(2, 2))
        assert so.maximum(a @ so.edge_softmax(a, [1.0, 2.0]), 2.5).tolist() == [2.5, 3.0]
        assert os.environ == variables
        print(*set(sys.modules) - modules)
    """
    loaded = python(script).split()
    packages = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    assert {name for name in packages if "cython" not in name and name != "_cyutility"} <= {"numpy", "sparseops"}
    assert not [name for name in loaded if name.startswith("sparseops") and ("cuda" in name or "_cli" in name)]
    assert "dataclasses" not in loaded, "a dataclass is slow to define: see sparseops/_core/record.py"


def test_importing_adds_little_to_numpy(python):
    """CPU time, so that a busy machine does not matter. On a slow one, NumPy's own import is the yardstick."""
    script = """
        import time
        start = time.thread_time()
        import numpy
        middle = time.thread_time()
        import sparseops
        print((time.thread_time() - middle) / max(0.05, middle - start))
    """
    assert any(float(python(script, PYTHONDONTWRITEBYTECODE="")) < 1 for _ in range(4))
