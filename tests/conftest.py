import gc
import os
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from devices import Device

import sparseops as so
from sparseops._backends.cpu import runtime

SHARED = Path(__file__).resolve().parents[2] / "shared"
ON_STAND_IN = "CUDA_HOST_BUILD" in os.environ
# A test that asks for many threads must split its work as a large machine would.
runtime.assume_cores(runtime.MAX_THREADS)


def pytest_addoption(parser):
    parser.addoption("--large", action="store_true", help="also run the tests that need many gigabytes")
    parser.addoption("--paddle", action="store_true", help="run the tests that import Paddle, and no others")
    parser.addoption("--no-skip", action="store_true", help="fail the tests that lack ../shared or CUDA")


def pytest_collection_finish():
    """Keep the imported libraries' objects out of each garbage collection, which they would make slow."""
    gc.freeze()


def pytest_report_header():
    return f"sparseops: {runtime.ISA}, from {Path(so.__file__).parent}"


def missing(config, reason):
    (pytest.fail if config.getoption("--no-skip") else pytest.skip)(reason)


def pytest_ignore_collect(collection_path, config):
    """Collect Paddle's tests only when asked to.

    Importing it sets OMP_NUM_THREADS, loads another OpenMP runtime and takes over fatal signals.
    """
    return True if collection_path.name == "with_paddle" and not config.getoption("--paddle") else None


def is_wanted(item, config):
    if ON_STAND_IN and item.get_closest_marker("hardware"):
        return False
    is_large, needs_paddle = (item.get_closest_marker(name) is not None for name in ("large", "paddle"))
    return (config.getoption("--large") or not is_large) and needs_paddle == config.getoption("--paddle")


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item, config)])
    items[:] = [item for item in items if is_wanted(item, config)]


@cache
def reasons_to_skip():
    """For each CUDA marker, why its tests cannot run here, if they cannot."""
    cuda = so.info()["cuda"]
    if ON_STAND_IN:
        assert cuda["available"], cuda["reason"]
        return {}
    reasons = {} if cuda["available"] else dict.fromkeys(("cuda", "gpu", "hardware"), cuda["reason"])
    return reasons | {"stand_in": "needs the stand-in driver: use tests/cuda_host/run"}


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker in ("cuda", "gpu", "hardware", "stand_in"):
        if item.get_closest_marker(marker) and marker in reasons_to_skip():
            missing(item.config, reasons_to_skip()[marker])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """Runs a test on each device. Call the library through it: `device.matmul(a, x)` takes and returns NumPy."""
    return Device(request.param)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def on(request):
    """Runs a test with PyTorch's tensors on each device."""
    return request.param


@pytest.fixture(autouse=True)
def cuda_tensors(request):
    """Gives CUDA tensors to a test that is marked `gpu`. On the stand-in, CPU tensors play them."""
    context = nullcontext()
    if request.node.get_closest_marker("gpu"):
        torch = pytest.importorskip("torch")
        if ON_STAND_IN:
            context = import_module("cuda_host.tensors").playing_cuda()
        elif not torch.cuda.is_available():
            missing(request.config, "this PyTorch was built without CUDA")
    with context:
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def shared(pytestconfig):
    """The folder of real matrices and recorded results, which lies beside the project."""
    if not SHARED.is_dir():
        missing(pytestconfig, "../shared is missing")
    return SHARED


@pytest.fixture
def same_bits_with_any_threads():
    """Returns the result of a call, having checked that the thread count does not change it."""

    def check(call):
        results = []
        for count in (1, 2, 3, 8):
            so.set_num_threads(count)
            results.append(call())
        assert len({result.tobytes() for result in results}) == 1
        return results[0]

    before = so.get_num_threads()
    yield check
    so.set_num_threads(before)
