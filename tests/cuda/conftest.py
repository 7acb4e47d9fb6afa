import ctypes

import pytest
from cuda import imitations

import sparseops as so
from sparseops._cuda.runtime import gpu_at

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
    if request.param == "torch":
        pytest.importorskip("torch")
    return getattr(imitations, f"imitate_{request.param}")(monkeypatch, stream)


@pytest.fixture
def host_waits():
    """A function that tells how often the host has waited for the stand-in's devices."""
    return ctypes.CDLL("libcuda.so.1").cuda_host_waits
