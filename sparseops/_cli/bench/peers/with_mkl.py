"""MKL's inspector-executor interface, with hints given and the handle optimised once."""

import ctypes
import os
import sys
import weakref
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparseops._backends.cpu.runtime import empty
from sparseops._cli.bench.generated import Csr
from sparseops._cli.bench.timing import Call
from sparseops._core.dtypes import INT32, DType

_LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_NOT_TRANSPOSED, _GENERAL, _ROW_MAJOR, _EXPECTED_CALLS = 10, 20, 101, 10_000


def _by_value(kind: Any, *values: float) -> ctypes.Structure:
    """A C struct of numbers. One of a single number is passed just as that number is."""
    fields = [(f"item{i}", kind) for i in range(len(values))]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})(*values)


@cache
def _library() -> ctypes.CDLL:
    for path in Path(sys.prefix, "lib").glob("libmkl_rt.so*"):
        with suppress(OSError):  # On GNU's OpenMP it shares one pool with the others, so none spins while idle.
            ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL)
            os.environ.setdefault("MKL_THREADING_LAYER", "GNU")
        return ctypes.CDLL(str(path))
    raise ModuleNotFoundError(name="mkl")


def start(device: str, threads: int) -> str:
    _library().MKL_Set_Num_Threads(threads)
    text = ctypes.create_string_buffer(256)
    _library().MKL_Get_Version_String(text, len(text))
    return text.value.decode().partition("Version ")[2].split()[0].partition("-")[0]


def _handle(a: Csr, dtype: DType) -> ctypes.c_void_p:
    """MKL's handle of a matrix, which borrows the matrix's arrays."""
    if dtype.name not in _LETTERS or a.indices.dtype != np.int32:
        raise TypeError(f"it takes {', '.join(_LETTERS)}, with int32 indices")
    handle, create = ctypes.c_void_p(), getattr(_library(), f"mkl_sparse_{_LETTERS[dtype.name]}_create_csr")
    arrays = [array.ctypes.data_as(ctypes.c_void_p) for array in (a.indptr, a.indptr[1:], a.indices, a.data)]
    if status := create(ctypes.byref(handle), 0, *map(int, a.shape), *arrays):
        raise RuntimeError(f"it refused the matrix with status {status}")
    return handle


def product(a: Csr, x: NDArray[Any]) -> Call:
    handle, general, width = _handle(a, x.dtype), _by_value(ctypes.c_int, _GENERAL, 0, 0), x.shape[-1]
    mkl, prefix, pointer = _library(), f"mkl_sparse_{_LETTERS[x.dtype.name]}", ctypes.c_void_p
    if x.ndim == 1:
        mkl.mkl_sparse_set_mv_hint(handle, _NOT_TRANSPOSED, general, _EXPECTED_CALLS)
    else:
        mkl.mkl_sparse_set_mm_hint(handle, _NOT_TRANSPOSED, general, _ROW_MAJOR, width, _EXPECTED_CALLS)
    mkl.mkl_sparse_optimize(handle)
    real, imaginary = np.ctypeslib.as_ctypes_type(x.real.dtype), [0] * (x.dtype.kind == "c")
    one, zero = _by_value(real, 1, *imaginary), _by_value(real, 0, *imaginary)
    kernel, shape = getattr(mkl, f"{prefix}_{'mv' if x.ndim == 1 else 'mm'}"), a.shape[:1] + x.shape[1:]
    source = x.ctypes.data_as(pointer)
    operand, stride = ((source,), ()) if x.ndim == 1 else ((_ROW_MAJOR, source, width, width), (width,))

    def run() -> NDArray[Any]:
        out = empty(shape, a.dtype)  # Aligned and reused like our results, so only the kernels differ.
        kernel(_NOT_TRANSPOSED, one, handle, general, *operand, zero, pointer(out.ctypes.data), *stride)
        return out

    weakref.finalize(run, mkl.mkl_sparse_destroy, handle)
    return run


def addmm(a: Csr, x: NDArray[Any], addend: NDArray[Any]) -> Call:
    """The product, and then a sum. MKL's own `beta` works in place, and so would need a pass to copy the input."""
    multiply = product(a, x)
    return lambda: np.add(out := multiply(), addend, out=out)


class _Factors:
    """Two matrices and their handles."""

    def __init__(self, a: Csr, b: Csr) -> None:
        self.matrices, self.handles = (a, b), []
        for each in self.matrices:
            self.handles.append(_handle(each, each.dtype))
            weakref.finalize(self, _library().mkl_sparse_destroy, self.handles[-1])
        self.shape, self.dtype = (a.shape[0], b.shape[1]), a.dtype
        self.prefix = f"mkl_sparse_{_LETTERS[a.dtype.name]}"


class _Product:
    """A sparse product, left in MKL's own memory until it is checked."""

    def __init__(self, factors: _Factors) -> None:
        self._factors, self._handle = factors, ctypes.c_void_p()
        if status := _library().mkl_sparse_spmm(_NOT_TRANSPOSED, *factors.handles, ctypes.byref(self._handle)):
            raise RuntimeError(f"its product failed with status {status}")
        weakref.finalize(self, _library().mkl_sparse_destroy, self._handle)

    def to_scipy(self) -> Csr:
        factors, sizes, pointers = self._factors, map(ctypes.c_int, (0, 0, 0)), [ctypes.c_void_p() for _ in range(4)]
        getattr(_library(), f"{factors.prefix}_export_csr")(self._handle, *map(ctypes.byref, (*sizes, *pointers)))

        def read(pointer: ctypes.c_void_p, count: int, dtype: DType) -> NDArray[Any]:
            return np.frombuffer(ctypes.string_at(pointer, count * dtype.itemsize), dtype).copy()

        indptr = np.append(0, read(pointers[1], factors.shape[0], INT32))
        arrays = read(pointers[3], int(indptr[-1]), factors.dtype), read(pointers[2], int(indptr[-1]), INT32), indptr
        return type(factors.matrices[0])(arrays, shape=factors.shape)


def spgemm(a: Csr, b: Csr) -> Call:
    return partial(_Product, _Factors(a, b))


def dense_spgemm(a: Csr, b: Csr) -> Call:
    factors = _Factors(a, b)
    kernel, out = getattr(_library(), f"{factors.prefix}_spmmd"), np.empty(factors.shape, a.dtype)

    def run() -> NDArray[Any]:
        kernel(_NOT_TRANSPOSED, *factors.handles, _ROW_MAJOR, ctypes.c_void_p(out.ctypes.data), int(out.shape[1]))
        return out

    return run
