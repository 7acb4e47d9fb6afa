import ctypes

import pytest

from sparseops._cuda.runtime import gpu_at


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
def host_waits():
    """A function that tells how often the host has waited for the stand-in's devices."""
    return ctypes.CDLL("libcuda.so.1").cuda_host_waits
