"""The part of CuPy that sparseops uses, by the rules of CuPy 14.2's source, for machines where CuPy cannot run.

- cupy/cuda/memory.pyx: the pool has an arena for each device and stream. A dropped block goes back to the arena that it
  came from, and may be handed out again at once, whatever is still queued. An empty array's address is 0.
- cupy/cuda/stream.pyx and device.pyx: each thread has a current device, and for each device a current stream. Copies
  go on that stream, and `get` waits for no other.
- cupy/_core/core.pyx: a view shares its base's block, and may have any offset and strides. An empty array's strides
  are 0. An array is not hashable, and NumPy may not read it.

CuPy's own kernels are done by NumPy, on copies.
"""

import operator
import sys
import threading
from collections import defaultdict
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p
from types import SimpleNamespace

import numpy as np
import scipy.sparse
from numpy.lib.array_utils import byte_bounds

from sparseops._cuda import driver
from sparseops._cuda.runtime import gpu_at

BLOCK_BYTES = 512


class _Current(threading.local):
    def __init__(self):
        self.devices, self.streams = [0], defaultdict(lambda: [Stream.null])


def _call(device, name, *arguments):
    with gpu_at(device):
        driver.call(name, *arguments)


class Device:
    def __init__(self, device=None):
        self.id = _current.devices[-1] if device is None else device

    def __enter__(self):
        _current.devices.append(self.id)
        return self

    def __exit__(self, *error):
        _current.devices.pop()


class Stream:
    def __init__(self, null=False, non_blocking=False):
        handle = c_void_p()
        if not null:
            _call(Device().id, "cuStreamCreate", byref(handle), c_uint(non_blocking))
        self.ptr = handle.value or 0

    def __enter__(self):
        _current.streams[Device().id].append(self)
        return self

    def __exit__(self, *error):
        _current.streams[Device().id].pop()

    def synchronize(self):
        _call(Device().id, "cuStreamSynchronize", c_void_p(self.ptr))


Stream.null = Stream(null=True)
_current, _arenas = _Current(), defaultdict(list)


def get_current_stream(device_id=-1):
    return _current.streams[Device().id if device_id == -1 else device_id][-1]


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.size, self._owner, self.device_id = ptr, size, owner, device_id


class PooledMemory:
    """A block of the pool, which never gives one back to the driver."""

    def __init__(self, size):
        self.size, self.device_id, address = size + -size % BLOCK_BYTES, Device().id, c_uint64()
        self._arena = _arenas[self.device_id, get_current_stream().ptr, self.size]
        if size and not self._arena:
            _call(self.device_id, "cuMemAlloc_v2", byref(address), c_size_t(self.size))
        self.ptr = self._arena.pop() if self._arena else address.value

    def __del__(self):
        self._arena.append(self.ptr)


class MemoryPointer:
    def __init__(self, mem, offset):
        assert mem.ptr != 0 or offset == 0
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def _queue(self, name, *arguments):
        _call(self.device_id, name, *arguments, c_void_p(get_current_stream(self.device_id).ptr))

    def memset_async(self, value, size):
        self._queue("cuMemsetD8Async", c_uint64(self.ptr), value, c_size_t(size))


def _by_numpy(function):
    def fetched(value):
        if isinstance(value, tuple):
            return tuple(map(fetched, value))
        return value.get() if isinstance(value, ndarray) else value

    return lambda *args, **kwargs: asarray(function(*map(fetched, args), **kwargs))


class ndarray:
    copy, astype, argsort = map(_by_numpy, (np.copy, np.astype, np.argsort))
    searchsorted, __sub__, __eq__ = map(_by_numpy, (np.searchsorted, np.subtract, np.equal))
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        self.shape, self.dtype, self.ndim, self.base = tuple(shape), np.dtype(dtype), len(shape), None
        self.nbytes = int(np.prod(shape)) * self.dtype.itemsize
        self.strides = np.empty(shape, dtype).strides if strides is None else tuple(strides)
        if len(self.strides) != self.ndim:
            raise ValueError("len(shape) != len(strides)")
        if memptr is None and self.dtype.byteorder == ">":
            raise ValueError(f"Unsupported dtype {self.dtype} with big-endian byte-order")
        self.data = MemoryPointer(PooledMemory(self.nbytes), 0) if memptr is None else memptr

    @property
    def device(self):
        return Device(self.data.device_id)

    @property
    def T(self):
        return self._view(self._layout().T)

    def __dlpack_device__(self):
        return 2, self.data.device_id

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_function__(self, function, types, args, kwargs):
        return _by_numpy(function)(*args, **kwargs)

    def _layout(self):
        """A NumPy array at the same address, which must not be read."""
        described = {"shape": self.shape, "strides": self.strides, "typestr": f"V{self.dtype.itemsize}", "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=described | {"data": (self.data.ptr or 1, True)}))

    def _view(self, layout):
        offset = layout.ctypes.data - self.data.ptr if layout.size else 0
        view = ndarray(layout.shape, self.dtype, self.data + offset, layout.strides)
        view.base = self if self.base is None else self.base
        return view

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        if any(isinstance(each, ndarray) for each in index):
            return _by_numpy(operator.getitem)(self, index)
        return self._view(self._layout()[*index, ...])

    def __setitem__(self, index, values):
        def assigned(host, index, values):
            host[index] = values
            return host

        self.set(_by_numpy(assigned)(self, index, values).get())

    def get(self):
        if self.nbytes == 0:
            return np.empty(self.shape, self.dtype)
        start, end = byte_bounds(self._layout())
        raw = np.empty(end - start, np.uint8)
        self.data._queue("cuMemcpyDtoHAsync_v2", raw.ctypes, c_uint64(start), c_size_t(raw.size))
        self.data._queue("cuStreamSynchronize")
        return np.ndarray(self.shape, self.dtype, raw, self.data.ptr - start, self.strides).copy()

    def set(self, host):
        if not self._layout().flags.c_contiguous:
            raise RuntimeError("Cannot set to non-contiguous array")
        if self.nbytes:
            source = np.ascontiguousarray(host, self.dtype)
            self.data._queue("cuMemcpyHtoDAsync_v2", c_uint64(self.data.ptr), source.ctypes, c_size_t(self.nbytes))


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def asarray(host):
    (array := empty(np.shape(host), np.asarray(host).dtype)).set(host)
    return array


def broadcast_to(array, shape):
    return array._view(np.broadcast_to(array._layout(), shape))


def imitate_cupy(monkeypatch, stream=None):
    """Make this module the one that is named cupy, and a PyCUDA stream, if one is given, its current stream."""
    names = (Device, MemoryPointer, Stream, UnownedMemory, get_current_stream)
    module = sys.modules[__name__]
    monkeypatch.setattr(module, "cuda", SimpleNamespace(**{each.__name__: each for each in names}), raising=False)
    monkeypatch.setitem(sys.modules, "cupy", module)
    if stream is not None:
        monkeypatch.setitem(_current.streams, 0, [SimpleNamespace(ptr=stream.handle)])
    return module


def imitate_cupy_sparse(monkeypatch):
    """Returns a function from a SciPy matrix to one with CuPy's limits: no integers, and no conversion to DIA."""

    class Matrix:
        def __init__(self, arrays, shape):
            self.data, self.shape, self.dtype = arrays[0], shape, arrays[0].dtype
            if self.format != "dia" and self.dtype.char not in "?fdFD":
                raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")
            vars(self).update(zip(self.names, arrays[1] if self.format == "coo" else arrays[1:], strict=True))

        def get(self):
            data, *rest = (getattr(self, name).get() for name in ("data", *self.names))
            arrays = (data, tuple(rest)) if self.format == "coo" else (data, *rest)
            return getattr(scipy.sparse, f"{self.format}_array")(arrays, shape=self.shape)

        def tocoo(self):
            return put(self.get().tocsr().tocoo())

        def asformat(self, format):
            if format != self.format:
                raise NotImplementedError
            return self

    layouts = {"csr": ("indices", "indptr"), "coo": ("row", "col"), "dia": ("offsets",)}
    kinds = {format: type(format, (Matrix,), {"format": format, "names": names}) for format, names in layouts.items()}

    def put(a):
        data, *rest = (asarray(getattr(a, name)) for name in ("data", *layouts[a.format]))
        return kinds[a.format]((data, rest) if a.format == "coo" else (data, *rest), a.shape)

    module = SimpleNamespace(csr_matrix=lambda shape: put(scipy.sparse.csr_array(shape)))
    module.issparse = module.isspmatrix = lambda a: isinstance(a, Matrix)
    monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse", module)
    return put
