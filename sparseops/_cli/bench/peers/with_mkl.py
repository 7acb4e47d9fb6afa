"""MKL's inspector-executor interface, with hints given and the handle optimised once."""

import ctypes
import os
import sys
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparseops._cli.bench.generated import Csr
from sparseops._cli.bench.timing import Call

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


def product(a: Csr, x: NDArray[Any]) -> Call:
    if x.dtype.name not in _LETTERS or a.indices.dtype != np.int32:
        raise TypeError(f"it takes {', '.join(_LETTERS)}, with int32 indices")
    mkl, prefix, pointer = _library(), f"mkl_sparse_{_LETTERS[x.dtype.name]}", ctypes.c_void_p
    handle, general, width = pointer(), _by_value(ctypes.c_int, _GENERAL, 0, 0), x.shape[-1]
    arrays = [array.ctypes.data_as(pointer) for array in (a.indptr, a.indptr[1:], a.indices, a.data)]
    if status := getattr(mkl, f"{prefix}_create_csr")(ctypes.byref(handle), 0, *map(int, a.shape), *arrays):
        raise RuntimeError(f"it refused the matrix with status {status}")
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
        out = np.empty(shape, a.dtype)
        kernel(_NOT_TRANSPOSED, one, handle, general, *operand, zero, pointer(out.ctypes.data), *stride)
        return out

    weakref.finalize(run, mkl.mkl_sparse_destroy, handle)
    return run
