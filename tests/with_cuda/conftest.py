import ctypes
import os
from contextlib import contextmanager, nullcontext

import pytest
from with_cuda.imitated_cupy import imitate_cupy
from with_cuda.imitations import imitate_torch

import sparseops as so
from sparseops._cuda.runtime import Gpu, gpu_at
from sparseops._ops.job import Job

NON_BLOCKING = 1


@pytest.fixture
def cuda():
    """pycuda.driver, with the first device's primary context current."""
    gpu = gpu_at(0)
    gpu.context.push()
    yield gpu.cuda
    gpu.context.pop()


@pytest.fixture
def pooled(monkeypatch):
    """Turn on the reuse of memory, which is the default everywhere but under a memory checker."""
    monkeypatch.setattr(gpu_at(0).pool, "reuses", True)


@pytest.fixture
def stream(cuda, pooled):
    """A stream that the default one does not wait for unless it is told to."""
    return cuda.Stream(NON_BLOCKING)


@pytest.fixture(params=["gpuarray", "cupy", "torch"])
def put(request, monkeypatch, stream):
    """Moves a NumPy array to the GPU, as each library's array. CuPy and PyTorch are imitated, and work on `stream`."""
    if request.param == "gpuarray":
        return lambda host: so.to_device(host, "cuda")
    if request.param == "cupy":
        return imitate_cupy(monkeypatch, stream).asarray
    pytest.importorskip("torch")
    return imitate_torch(monkeypatch, stream)


@pytest.fixture
def host_waits():
    """A function that tells how often the host has waited for the stand-in's devices."""
    return ctypes.CDLL("libcuda.so.1").cuda_host_waits


@pytest.fixture(params=[pytest.param("cuda", marks=pytest.mark.gpu)])
def on(request):
    """The tests in this folder have their tensors on the GPU only."""
    pytest.importorskip("torch").manual_seed(0)
    return request.param


@pytest.fixture
def never_waiting(request, monkeypatch, pooled):
    """A context manager. On the stand-in it fails unless its block runs those operations, and sparseops never waits."""
    if "CUDA_HOST_BUILD" not in os.environ:
        return lambda *names: nullcontext()
    from cuda_host.tensors import waits

    host_waits, run, names_run = request.getfixturevalue("host_waits"), Job.run, set()

    def counted(job):
        before, results = host_waits(), run(job)
        names_run.add(job.operation.name)
        waits.extend([job.operation.name] * (host_waits() - before))
        return results

    @contextmanager
    def block(*names):
        waits.clear(), names_run.clear()
        yield
        assert set(names) <= names_run
        assert waits == []

    monkeypatch.setattr(gpu_at(0).pool, "_release_idle", lambda: None)  # It would wait, to free other tests' blocks.
    monkeypatch.setattr("sparseops._ops.call.FAST_PATHS", [])
    monkeypatch.setattr(Job, "run", counted)
    return block


@pytest.fixture
def launches(monkeypatch):
    """The names of the kernels that are launched from now on. No call gets a launch plan, which would hide them."""
    names, launcher = [], Gpu.launcher

    def noting(gpu, module, name, threads):
        names.append(name)
        return launcher(gpu, module, name, threads)

    monkeypatch.setattr(Gpu, "launcher", noting)
    monkeypatch.setattr("sparseops._ops.call.FAST_PATHS", [])
    return names
