"""cuSPARSE itself, with its descriptors, buffer and result prepared, so that a call is nothing but its launches.

PyTorch and CuPy make all of those on each call, which would flatter us. Numbers are those of cusparse.h.
"""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib
from numpy.typing import NDArray

import sparseops as so
from sparseops._cli.bench.generated import Csr
from sparseops._cli.bench.timing import Call, CudaDevice
from sparseops._core.dtypes import accumulator
from sparseops._cuda import driver
from sparseops._cuda.runtime import gpu_at

_VALUE_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "bfloat16": 14}
_INDEX_TYPES = {"int32": 2, "int64": 3}
_BY_COLUMNS, _BY_ROWS = 1, 2
_AS_IT_IS = _FROM_ZERO = 0
_NOT_SUPPORTED = 10
# Each routine's algorithms for CSR. The fastest for a case is timed.
_ALGORITHMS = {"SpMV": (2, 3), "SpMM": (4, 6, 12), "SDDMM": (0,)}

_library = ctypes.CDLL(load_nvidia_dynamic_lib("cusparse").abs_path)
_library.cusparseGetErrorString.restype = c_char_p
_handle = c_void_p()
_clock: CudaDevice


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library, f"cusparse{name}")(*arguments):
        kind = NotImplementedError if status == _NOT_SUPPORTED else RuntimeError
        raise kind(f"cusparse{name}: {_library.cusparseGetErrorString(status).decode()}")


def start(device: str, threads: int) -> str:
    global _clock
    _clock, version = CudaDevice(device, threads), c_int()
    driver.call("cuCtxSetCurrent", gpu_at(int(device.removeprefix("cuda:"))).handle)
    _call("Create", byref(_handle))
    _call("GetVersion", _handle, byref(version))
    return f"{version.value // 1000}.{version.value % 1000 // 100}.{version.value % 100}"


def _put(array: NDArray[Any]) -> Any:
    return so.to_device(np.ascontiguousarray(array), _clock.name)


def _value_type(dtype: np.dtype[Any]) -> int:
    if dtype.name not in _VALUE_TYPES:
        raise TypeError("it multiplies only floats")
    return _VALUE_TYPES[dtype.name]


class _Descriptor:
    """A cuSPARSE descriptor, which keeps its arrays alive. ctypes passes it as its handle."""

    def __init__(self, kind: str, sizes: Sequence[int], arrays: Sequence[Any], *options: int) -> None:
        self._as_parameter_, self._arrays = c_void_p(), arrays
        addresses = [c_void_p(array.ptr) for array in arrays]
        _call(f"Create{kind}", byref(self._as_parameter_), *map(c_int64, sizes), *addresses, *options)
        weakref.finalize(self, _call, "DestroySpMat" if kind == "Csr" else f"Destroy{kind}", self._as_parameter_)


def _dense(array: Any, *, transposed: bool = False) -> _Descriptor:
    if array.ndim == 1:
        return _Descriptor("DnVec", array.shape, [array], _value_type(array.dtype))
    shape, order = (array.shape[::-1], _BY_COLUMNS) if transposed else (array.shape, _BY_ROWS)
    return _Descriptor("DnMat", (*shape, array.shape[1]), [array], _value_type(array.dtype), order)


def _sparse(a: Csr, values: Any) -> _Descriptor:
    types = [_INDEX_TYPES[each.dtype.name] for each in (a.indptr, a.indices)]
    arrays = [_put(a.indptr), _put(a.indices), values]
    return _Descriptor("Csr", (*a.shape, a.nnz), arrays, *types, _FROM_ZERO, _value_type(values.dtype))


def _prepared(routine: str, algorithm: int, descriptors: Sequence[_Descriptor], result: Any) -> Call:
    """A call, with its buffer prepared, that writes the product of the first two descriptors to the third."""
    dtype, size = accumulator(result.dtype), c_size_t()
    alpha, beta = (np.array([each], dtype).ctypes for each in (1, 0))
    left, right, out = descriptors
    operations = [_AS_IT_IS] * (1 if routine == "SpMV" else 2)
    arguments = _handle, *operations, alpha, left, right, beta, out, _value_type(dtype), algorithm
    _call(f"{routine}_bufferSize", *arguments, byref(size))
    buffer = _put(np.empty(max(size.value, 1), np.uint8))
    address = c_void_p(buffer.ptr)
    _call(f"{routine}_preprocess", *arguments, address)

    def run(buffer: Any = buffer) -> Any:
        _call(routine, *arguments, address)
        return result

    run()
    return run


def _fastest(routine: str, describe: Callable[[], Sequence[_Descriptor]], result: Any) -> Call:
    """The call of a routine's fastest algorithm. Each gets new descriptors, which remember their preprocessing."""
    calls = []
    for algorithm in _ALGORITHMS[routine]:
        with suppress(NotImplementedError):
            calls.append(_prepared(routine, algorithm, describe(), result))
    if not calls:
        raise NotImplementedError(f"cusparse{routine} has no algorithm for {result.dtype}")
    return min(calls, key=lambda call: min(_clock.seconds(call, 10) for _ in range(3)))


def product(a: Csr, x: NDArray[Any]) -> Call:
    values, dense, out = _put(a.data.astype(x.dtype)), _put(x), _put(np.zeros((a.shape[0], *x.shape[1:]), x.dtype))
    return _fastest("SpMV" if x.ndim == 1 else "SpMM", lambda: (_sparse(a, values), _dense(dense), _dense(out)), out)


def masked_product(a: Csr, x: NDArray[Any], y: NDArray[Any]) -> Call:
    left, right, out = _put(x), _put(y), _put(np.zeros(a.nnz, x.dtype))
    return _fastest("SDDMM", lambda: (_dense(left), _dense(right, transposed=True), _sparse(a, out)), out)
