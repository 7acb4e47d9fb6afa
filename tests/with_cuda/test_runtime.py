"""Contexts, devices, memory, waiting, and the message for each thing that can be missing."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

import sparseops as so
from sparseops._cuda import driver, runtime

DENSE = np.random.default_rng(0).integers(0, 4, (40, 40)).astype(np.float32)
X = np.arange(40, dtype=np.float32)

MULTIPLY = """
    matrix = so.CSR([0, 1], [0], [2.0], shape=(1, 1))
    assert so.mv(matrix, [3.0]) == 6
    try:
        print(so.to_device(so.mv(matrix.to("cuda"), so.to_device([3.0], "cuda")), "cpu"))
    except RuntimeError as error:
        assert not so.cuda_available() and so.info()["cuda"]["reason"] == str(error)
        print(error)
"""


def output_of(*code, **variables):
    """Run code in a fresh interpreter, which must end cleanly and quietly."""
    script = "\n".join(map(textwrap.dedent, ("import os, sys, sparseops as so", *code)))
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def matrix_on(device):
    return so.asparse(scipy.sparse.coo_array(DENSE)).to(device)


def test_cpu_work_loads_nothing_of_cuda():
    code = "so.mv(so.CSR([0, 1], [0], shape=(1, 1)), [3.0]); print([name for name in sys.modules if 'cuda' in name])"
    assert output_of(code) == "[]\n"


def test_missing_pycuda_is_named():
    assert "pip install pycuda" in output_of("sys.modules['pycuda'] = None", MULTIPLY)


@pytest.mark.cuda
@pytest.mark.stand_in
class TestWhatIsMissing:
    def test_driver(self, tmp_path):
        (tmp_path / "libcuda.so.1").write_text("not a library")
        assert "needs the NVIDIA driver" in output_of(MULTIPLY, LD_LIBRARY_PATH=str(tmp_path))

    def test_recent_driver(self):
        assert "too old: it supports CUDA 12.4" in output_of(MULTIPLY, CUDA_HOST_DRIVER_VERSION="12040")

    def test_device(self):
        assert "CUDA_VISIBLE_DEVICES" in output_of(MULTIPLY, CUDA_HOST_DEVICES="0")

    def test_cubin_for_the_device(self):
        assert "no CUBIN for cuda:0 (Host stand-in, sm_70)" in output_of(MULTIPLY, CUDA_HOST_CAPABILITY="70")

    def test_any_cubin(self, tmp_path):
        emptied = f"import pathlib, sparseops._cuda.runtime; so._cuda.runtime.CUBINS = pathlib.Path({str(tmp_path)!r})"
        assert "has no CUBINs" in output_of(emptied, MULTIPLY)

    def test_nothing_on_a_later_device_which_takes_ptx(self):
        assert output_of(MULTIPLY, CUDA_HOST_CAPABILITY="130") == "[6.]\n"


@pytest.mark.parametrize(
    ("capability", "image"),
    [((7, 5), "sm_75.cubin"), ((8, 9), "sm_80.cubin"), ((10, 3), "sm_100.cubin"), ((11, 0), "compute_80.ptx")],
)
def test_device_gets_a_cubin_of_its_own_generation_or_ptx(tmp_path, monkeypatch, capability, image):
    for ending in ("sm_75.cubin", "sm_80.cubin", "sm_100.cubin", "sm_120.cubin", "compute_75.ptx", "compute_80.ptx"):
        (tmp_path / f"mv.{ending}").touch()
    monkeypatch.setattr(runtime, "CUBINS", tmp_path)
    assert runtime.image_for(SimpleNamespace(compute_capability=lambda: capability), "cuda:0") == image


@pytest.mark.cuda
class TestContexts:
    def test_info_lists_the_devices(self):
        assert so.cuda_available()
        assert "cuda:0" in so.info()["cuda"]["devices"]

    def test_threads_share_a_fresh_matrix_and_drop_each_others_results(self, pooled):
        matrix, x = matrix_on("cuda"), so.to_device(X, "cuda")
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda _: so.matmul(x, matrix), range(32)))
        for result in results:
            np.testing.assert_array_equal(so.to_device(result, "cpu"), X @ DENSE)

    def test_first_use_in_a_thread_that_has_ended(self):
        code = """
            import threading
            thread = threading.Thread(target=lambda: globals().update(kept=so.to_device([1.0], "cuda")))
            thread.start(), thread.join()
        """
        assert output_of(code, MULTIPLY) == "[6.]\n"

    def test_gpuarray_works_without_a_context_of_the_callers(self):
        assert output_of("print(so.to_device([1, 2, 3], 'cuda')[1:].get())") == "[2 3]\n"

    def test_results_are_finished_when_read_in_another_context(self):
        code = """
            import copy, numpy
            matrix, x = so.CSR([0, 1], [0], [2.0], shape=(1, 1)).to("cuda"), so.to_device([3.0], "cuda")
            earlier = so.mv(matrix, x)
            import pycuda.autoinit, pycuda.gpuarray
            assert earlier.get() == 6
            reads = [str, copy.deepcopy, lambda y: y.copy(), lambda y: y[:1].T.reshape(1, 1).ravel().view()[0]]
            print(*[read(so.mv(matrix, x)) for read in reads])
            y = so.mv(matrix, x)
            y[:] = numpy.array([5.0])
            out = pycuda.gpuarray.GPUArray(y.shape, y.dtype, base=y, gpudata=y.gpudata)
            print(str(y), so.mv(matrix, x, out=out))
            assert pycuda.driver.Context.get_current() == pycuda.autoinit.context
        """
        assert output_of(code) == "[6.] [6.] [6.] 6.0\n[5.] [6.]\n"

    def test_result_on_the_last_device_is_finished_when_read_from_the_first(self, cuda, pooled):
        *_, last = so.info()["cuda"]["devices"]
        np.testing.assert_array_equal(so.mv(matrix_on(last), so.to_device(X, last))[1:].get(), (DENSE @ X)[1:])
        assert driver.current_ordinal() == 0

    def test_works_beside_autoprimaryctx(self):
        code = """
            import numpy, pycuda.autoprimaryctx, pycuda.driver, pycuda.gpuarray
            x = pycuda.gpuarray.to_gpu(numpy.array([3.0]))
            print(so.mv(so.CSR([0, 1], [0], [2.0], shape=(1, 1)).to("cuda"), x).get())
            assert pycuda.driver.Context.get_current() == pycuda.autoprimaryctx.context
        """
        assert output_of(code) == "[6.]\n"

    def test_memory_of_another_context_is_refused(self):
        code = """
            import pycuda.autoinit, pycuda.gpuarray
            try:
                so.to_device(pycuda.gpuarray.empty(3, "f"), "cpu")
            except ValueError as error:
                print(error)
        """
        assert "pycuda.autoprimaryctx" in output_of(code)

    def test_forked_child_is_told_to_spawn(self):
        fork = """
            import warnings
            warnings.simplefilter("ignore", DeprecationWarning)
            kept = so.to_device([1.0], "cuda")
            if os.fork():
                sys.exit(os.wait()[1])
        """
        assert "'spawn'" in output_of(fork, MULTIPLY)

    def test_device_that_does_not_exist(self):
        with pytest.raises(ValueError, match="no device cuda:99"):
            so.to_device(X, "cuda:99")

    def test_last_device_keeps_its_work_and_leaves_the_current_one(self):
        *_, last = so.info()["cuda"]["devices"]
        result = so.mv(matrix_on("cuda:0").to(last), so.to_device(X, last))
        np.testing.assert_array_equal(so.to_device(result, "cpu"), DENSE @ X)
        assert f"cuda:{driver.locate(result.ptr)[0]}" == last
        assert driver.current_ordinal() == 0

    @pytest.mark.stand_in
    def test_two_devices_do_not_mix(self):
        with pytest.raises(ValueError, match="vec is on cuda:0, but x is on cuda:1"):
            so.mv(matrix_on("cuda:1"), so.to_device(X, "cuda:0"))

    @pytest.mark.stand_in
    def test_device_that_another_library_chose_stays_current_beside_pycuda(self, cuda):
        driver.call("cuCtxSetCurrent", runtime.gpu_at(1).handle)  # What cudaSetDevice(1) does.
        result = so.mv(matrix_on("cuda:0"), so.to_device(X, "cuda:0"))
        assert driver.current_ordinal() == 1
        np.testing.assert_array_equal(so.to_device(result, "cpu"), DENSE @ X)


@pytest.mark.cuda
class TestMemory:
    def test_dropped_block_is_used_again_and_a_live_one_is_not(self, pooled):
        first = so.to_device(X, "cuda")
        view, address = first[1:], first.ptr
        del first
        second = so.to_device(X, "cuda")
        assert second.ptr != address
        del view
        assert so.to_device(X, "cuda").ptr == address

    def test_out_of_memory_says_how_much(self):
        tall = so.COO([0], [0], shape=(1, 2**40)).to("cuda")
        with pytest.raises(MemoryError, match=r"cuda:0 is out of memory: [\d,]+ bytes are needed"):
            so.gspmm(tall, "copy_lhs", "sum", so.to_device(X[:1], "cuda"), None)

    @pytest.mark.stand_in
    def test_idle_blocks_make_way_for_a_large_one(self, cuda, pooled, monkeypatch):
        monkeypatch.setattr("sparseops._cuda.pool.IDLE_SHARE", 1)
        so.to_device(np.zeros(2**20, np.uint8), "cuda")
        free, total = cuda.mem_get_info()
        monkeypatch.setenv("CUDA_HOST_MEMORY", str(total - free + 2**20))
        assert so.to_device(np.zeros(2**21, np.uint8), "cuda").size == 2**21

    @pytest.mark.stand_in
    def test_calls_on_a_checked_matrix_never_wait_for_the_device(self, pooled, host_waits):
        matrix, x, h = matrix_on("cuda"), so.to_device(X, "cuda"), so.to_device(DENSE, "cuda")
        before = host_waits()
        product = so.mv(matrix.T, x)
        scores = so.edge_softmax(matrix, so.masked_matmul(h, matrix @ h, matrix).data)
        so.gspmm(matrix, "mul", "max", so.attention(matrix, h, h, h), scores)
        assert host_waits() == before
        np.testing.assert_array_equal(so.to_device(product, "cpu"), X @ DENSE)
        assert host_waits() > before
