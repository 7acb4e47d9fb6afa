"""The stand-in driver catches deliberately broken kernels and calls."""

import os
import signal
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

pytestmark = [pytest.mark.cuda, pytest.mark.stand_in]


@pytest.fixture
def image():
    return Path(os.environ["CUDA_HOST_BUILD"], "broken.sm_90.cubin").read_bytes()


@pytest.fixture
def run(cuda, image):
    """Launch a kernel of broken.cu on the numbers 0 to length - 1, and return what it leaves."""
    module = cuda.module_from_buffer(image)

    def launch(name, offset=0, *, length=64, blocks=1, threads=64, extra=b""):
        data = np.arange(length, dtype=np.float32)
        memory = cuda.to_device(data)
        arguments = struct.pack("qq", int(memory), offset) + extra
        kernel = module.get_function(name).prepare([f"{len(arguments)}s"])
        kernel.prepared_call((blocks, 1), (threads, 1, 1), arguments)
        return cuda.from_device_like(memory, data)

    return launch


def test_sound_kernels_run(run):
    assert run("write_at", 1, length=65).tolist() == [0, *range(64)]
    assert run("load_vector_at", 4)[0] == 4 + 7
    assert run("reverse_through_shared", 1).tolist() == list(range(64))[::-1]


@pytest.mark.parametrize(
    ("kernel", "offset", "length", "message"),
    [
        ("write_at", -1, 64, "guard bytes"),
        ("write_at", 0, 63, "guard bytes"),
        ("write_at", 1, 64, "outside the allocations"),
        ("read_at", 64, 64, "outside the allocations"),
        ("load_vector_at", 1, 64, "misaligned"),
        ("shuffle_in_half_a_warp", 0, 64, "deadlock"),
        ("shuffle_from_outside_the_mask", 0, 64, "outside its mask"),
        ("barrier_in_a_branch", 0, 64, "deadlock"),
    ],
)
def test_broken_kernel_is_reported(cuda, run, kernel, offset, length, message):
    with pytest.raises(cuda.LaunchError, match=f"{kernel}: .*{message}"):
        run(kernel, offset, length=length)


def test_missing_barrier_gives_a_wrong_result(cuda, image):
    data = np.random.default_rng(0).random(64, np.float32)
    memory = cuda.to_device(data)
    module = cuda.module_from_buffer(image)
    module.get_function("reverse_through_shared").prepare("Pq").prepared_call((1, 1), (64, 1, 1), memory, 0)
    assert not np.array_equal(cuda.from_device_like(memory, data), data[::-1])


@pytest.mark.parametrize("launch", [{"threads": 65}, {"threads": 0}, {"blocks": 0}, {"blocks": 2**31}])
def test_launch_limits_hold(cuda, run, launch):
    with pytest.raises(cuda.LogicError, match="launch limits"):
        run("write_at", **launch)


def test_argument_size_must_match_the_cubin(cuda, run):
    with pytest.raises(cuda.LogicError, match="takes 16 bytes of arguments, got 24"):
        run("write_at", extra=bytes(8))


def test_kernel_must_be_in_the_cubin_even_if_the_host_build_has_it(cuda, run):
    with pytest.raises(cuda.LogicError, match="mv_float32 is not in the module"):
        run("mv_float32")


def test_cubin_must_fit_the_device(cuda, image, monkeypatch):
    monkeypatch.setenv("CUDA_HOST_CAPABILITY", "80")
    with pytest.raises(cuda.RuntimeError, match="no kernel image"):
        cuda.module_from_buffer(image)


def test_call_needs_a_current_context(cuda):
    with ThreadPoolExecutor(1) as other_thread, pytest.raises(cuda.LogicError, match="no context is current"):
        other_thread.submit(cuda.mem_get_info).result()


def test_fresh_memory_is_poisoned(cuda):
    assert np.isnan(cuda.from_device(cuda.mem_alloc(400), 100, np.float32)).all()


def test_work_on_an_unordered_stream_is_not_seen(cuda):
    memory, stream = cuda.to_device(np.zeros(4, np.uint8)), cuda.Stream(flags=1)
    cuda.memset_d8_async(memory, 7, 4, stream)
    assert cuda.from_device(memory, 4, np.uint8).tolist() == [0] * 4
    stream.synchronize()
    assert cuda.from_device(memory, 4, np.uint8).tolist() == [7] * 4


def test_python_cannot_touch_device_memory():
    code = "import pycuda.autoprimaryctx, pycuda.driver as d; m = d.mem_alloc(8); print(m.as_buffer(8)[0])"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -signal.SIGSEGV
