"""The benchmark's calls of cuSPARSE, on an imitation that follows cusparse.h and multiplies with SciPy."""

import ctypes
import importlib
import json
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from threadpoolctl import threadpool_limits

import sparseops as so
from sparseops._cli import main

PEER = "sparseops._cli.bench.peers.with_cusparse"
VALUE_TYPES = {0: "f4", 1: "f8", 2: "f2", 4: "c8", 5: "c16", 14: ml_dtypes.bfloat16}
INDEX_TYPES = {2: "i4", 3: "i8"}
BUFFER_BYTES, NOT_SUPPORTED = 24, 10


class Library:
    """An imitation of cuSPARSE. Each function takes what ctypes would pass on, and returns a status."""

    def __init__(self, cuda):
        self.cuda, self.descriptors, self.buffers = cuda, {}, {}
        self.cusparseGetErrorString = lambda status: b"operation not supported"

    def __getattr__(self, name):
        routine, _, stage = name.removeprefix("cusparse").partition("_")

        def function(*arguments):
            arguments = [getattr(each, "_as_parameter_", each) for each in arguments]
            arguments = [getattr(each, "_obj", getattr(each, "value", each)) for each in arguments]
            if routine in ("SpMV", "SpMM", "SDDMM"):
                return self.multiply(routine, stage, *arguments[2 if routine == "SpMV" else 3 :])
            return 0 if routine.startswith("Destroy") else getattr(self, routine)(*arguments)

        return function

    def add(self, handle, read, write=None):
        handle.value = len(self.descriptors) + 1
        self.descriptors[handle.value] = SimpleNamespace(read=read, write=write)

    def vector(self, address, size, dtype):
        self.cuda.memcpy_dtoh(raw := np.empty(size * np.dtype(dtype).itemsize, np.uint8), address)
        return raw.view(dtype)

    def writer(self, address, dtype):
        return lambda values: self.cuda.memcpy_htod(address, values.astype(dtype).ravel().view(np.uint8))

    def Create(self, handle):
        self.add(handle, None)

    def GetVersion(self, handle, version):
        version.value = 12603

    def CreateDnVec(self, handle, size, address, kind):
        dtype = VALUE_TYPES[kind]
        self.add(handle, lambda: self.vector(address, size, dtype).astype("c16"), self.writer(address, dtype))

    def CreateDnMat(self, handle, rows, columns, leading, address, kind, order):
        dtype, order = VALUE_TYPES[kind], " FC"[order]
        assert leading == (columns if order == "C" else rows)

        def read():
            return self.vector(address, rows * columns, dtype).reshape((rows, columns), order=order).astype("c16")

        self.add(handle, read, self.writer(address, dtype))

    def CreateCsr(self, handle, rows, columns, nnz, indptr, indices, values, indptr_kind, index_kind, base, kind):
        assert base == 0
        parts = [(values, nnz, VALUE_TYPES[kind]), (indices, nnz, INDEX_TYPES[index_kind])]
        parts.append((indptr, rows + 1, INDEX_TYPES[indptr_kind]))

        def read():
            data, *rest = (self.vector(*part) for part in parts)
            return scipy.sparse.csr_array((data.astype("c16"), *rest), shape=(rows, columns))

        self.add(handle, read, self.writer(values, VALUE_TYPES[kind]))

    def multiply(self, routine, stage, alpha, left, right, beta, out, kind, algorithm, last):
        dtype = np.dtype(VALUE_TYPES[kind])
        assert [np.frombuffer(ctypes.string_at(each, dtype.itemsize), dtype)[0] for each in (alpha, beta)] == [1, 0]
        assert dtype.itemsize >= 4
        if algorithm == 12:
            return NOT_SUPPORTED
        matrix = out if routine == "SDDMM" else left
        if stage == "bufferSize":
            last.value = BUFFER_BYTES
        elif stage == "preprocess":
            assert self.buffers.setdefault(matrix, last) == last
        else:
            assert self.buffers[matrix] == last
            self.vector(last, BUFFER_BYTES, "u1")
            left, right, out = (self.descriptors[each] for each in (left, right, out))
            product = left.read() @ right.read()
            product = product[out.read().tocoo().coords] if routine == "SDDMM" else product
            out.write(product if dtype.kind == "c" else product.real)
        return 0


@pytest.fixture(
    params=[pytest.param("imitated", marks=pytest.mark.cuda), pytest.param("real", marks=pytest.mark.hardware)]
)
def peer(request, cuda, monkeypatch):
    with monkeypatch.context() as patch:
        if request.param == "imitated":
            finder = SimpleNamespace(load_nvidia_dynamic_lib=lambda name: SimpleNamespace(abs_path=name))
            patch.setitem(sys.modules, "cuda.pathfinder", finder)
            patch.setattr(ctypes, "CDLL", lambda path: Library(cuda))
        module = importlib.import_module(PEER)
    assert module.start("cuda:0", 1).startswith("12.")
    yield module
    del sys.modules[PEER]


@pytest.mark.parametrize("index_dtype", ["i4", "i8"])
@pytest.mark.parametrize("dtype", ["f4", "f2", "c16"])
def test_the_three_products_are_right_and_a_timed_call_prepares_nothing(peer, rng, monkeypatch, dtype, index_dtype):
    a = scipy.sparse.csr_array(rng.integers(0, 3, (5, 7)).astype("f4"))
    a.indptr, a.indices = a.indptr.astype(index_dtype), a.indices.astype(index_dtype)
    x, y = (rng.integers(-3, 4, (size, 4)).astype(dtype) for size in a.shape)
    calls = peer.product(a, y[:, 0]), peer.product(a, y), peer.masked_product(a, x, y)
    names, call = [], peer._call
    monkeypatch.setattr(peer, "_call", lambda name, *arguments: (names.append(name), call(name, *arguments)))
    for run, expected in zip(calls, (a.toarray() @ y[:, 0], a.toarray() @ y, (x @ y.T)[a.nonzero()]), strict=True):
        np.testing.assert_array_equal(so.to_device(run(), "cpu"), expected.astype(dtype), strict=True)
    assert names == ["SpMV", "SpMM", "SDDMM"]


def test_integers_are_refused(peer):
    with pytest.raises(TypeError, match="only floats"):
        peer.product(scipy.sparse.eye_array(2, format="csr"), np.ones(2, int))


def test_the_benchmark_checks_and_times_it_beside_all_three_products(peer, capsys, monkeypatch):
    monkeypatch.setattr("sparseops._cli.bench.timing._COPY_BYTES", 1 << 16)
    options = "bench --device cuda --suite products --peers cusparse --scale 0.0001 --rounds 1 --json -"
    threads = so.get_num_threads()
    with threadpool_limits(None):
        assert not main(options.split())
    so.set_num_threads(threads)
    timed = {row["operation"]: set(row["seconds"]) for row in json.loads(capsys.readouterr().out)["results"]}
    assert timed == {name: {"sparseops", "cusparse"} for name in ("mv", "matmul", "masked_matmul")}
