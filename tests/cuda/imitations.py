"""CUDA arrays of other libraries, made of our own device memory, for machines where those cannot run."""

import operator
import sys
from types import SimpleNamespace

import numpy as np
import scipy.sparse

import sparseops as so


class Interface:
    """An array that has only the CUDA array interface."""

    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | changes


class Untouchable:
    """Lets NumPy describe device memory, and so export it through DLPack, without reading it."""

    def __init__(self, array):
        described = array.__cuda_array_interface__
        self.array, self.__array_interface__ = array, {key: described[key] for key in described.keys() - {"stream"}}


class DLPack:
    """An array that has only DLPack. `exporter` is a CPU array that claims the device memory as its own."""

    def __init__(self, exporter):
        self.exporter, self.streams = exporter, []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, **options):
        self.streams.append(stream)
        return self.exporter.__dlpack__(**options)


class OldDLPack(DLPack):
    def __dlpack__(self, stream):
        return super().__dlpack__(stream=stream)


def imitate_torch(monkeypatch, stream):
    """Make PyTorch's CPU build pass for a CUDA one. Returns a function that moves a NumPy array to the GPU.

    PyTorch's own kernels cannot read device memory, so those that we use on values run on copies.
    """
    import torch

    def fetched(tensor):
        if not isinstance(tensor, CudaTensor):
            return tensor
        with torch._C.DisableTorchFunctionSubclass():
            return torch.from_numpy(np.array(so.to_device(Interface(tensor, **described(tensor)), "cpu")))

    def described(tensor):
        strides = tuple(step * tensor.itemsize for step in tensor.stride())
        typestr = np.dtype(str(tensor.dtype).removeprefix("torch.")).str
        return {
            "shape": tuple(tensor.shape),
            "strides": strides,
            "typestr": typestr,
            "data": (tensor.data_ptr(), False),
        }

    class CudaTensor(torch.Tensor):
        is_cuda, is_cpu, device = True, False, torch.device("cuda:0")
        __cuda_array_interface__ = {"version": 3}  # noqa: RUF012

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function.__name__ not in ("to", "conj", "neg", "mul", "div", "__getitem__"):
                return super().__torch_function__(function, types, args, kwargs)
            return put(function(*map(fetched, args), **kwargs or {}).resolve_conj().numpy())

    def on_device(array, device=None):
        return torch.from_numpy(np.asarray(Untouchable(array))).as_subclass(CudaTensor)

    def put(host):
        return on_device(so.to_device(host, "cuda"))

    def empty(shape, dtype, device):
        size = int(np.prod(shape)) * dtype.itemsize
        return put(np.full(size + 16, 255, np.uint8)).narrow(0, 0, size).view(dtype).reshape(shape)

    monkeypatch.setattr(torch, "empty", empty)
    monkeypatch.setattr(torch, "as_tensor", on_device)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: stream.handle, raising=False)
    return put


def imitate_cupy(monkeypatch, stream):
    """Install the few names of CuPy that we use. Returns a function that moves a NumPy array to the GPU."""

    class MemoryPointer:
        def __init__(self, mem, offset):
            self.mem, self.ptr = mem, mem.ptr + offset

        def __add__(self, offset):
            return MemoryPointer(self, offset)

    class Device:
        def __init__(self, device=0):
            self.id = device

        def __enter__(self):
            return self

        def __exit__(self, *error):
            pass

    def by_numpy(function):
        def call(*args, **kwargs):
            return asarray(function(*map(fetched, args), **kwargs))

        return call

    def fetched(value):
        if isinstance(value, tuple):
            return tuple(map(fetched, value))
        return so.to_device(value, "cpu") if isinstance(value, ndarray) else value

    class ndarray:
        device = Device()
        copy, astype, argsort = map(by_numpy, (np.copy, np.astype, np.argsort))
        searchsorted, __sub__, __getitem__ = map(by_numpy, (np.searchsorted, np.subtract, operator.getitem))

        def __init__(self, shape, dtype, memptr, strides):
            self.shape, self.dtype, self.data, self.strides, self.ndim = shape, dtype, memptr, strides, len(shape)

        def __dlpack_device__(self):
            return 2, 0

        def __array_function__(self, function, types, args, kwargs):
            return by_numpy(function)(*args, **kwargs)

        def __setitem__(self, index, values):
            host = fetched(self)
            host[fetched(index)] = fetched(values)
            self.data = asarray(host).data

    def asarray(host):
        memory = so.to_device(host, "cuda")
        return ndarray(memory.shape, memory.dtype, MemoryPointer(memory, 0), memory.strides)

    def empty(shape, dtype):
        return asarray(np.full((*shape, dtype.itemsize), 255, np.uint8).view(dtype)[..., 0])

    cuda = SimpleNamespace(
        Device=Device,
        MemoryPointer=MemoryPointer,
        UnownedMemory=lambda ptr, size, owner, device_id: SimpleNamespace(ptr=ptr, owner=owner),
        get_current_stream=lambda device_id: SimpleNamespace(ptr=stream.handle),
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=ndarray, cuda=cuda, empty=empty))
    return asarray


def imitate_cupy_sparse(monkeypatch, asarray):
    """Returns a function from a SciPy matrix to one with CuPy's limits: no integers, and no conversion to DIA."""

    class Matrix:
        def __init__(self, arrays, shape):
            self.data, self.shape, self.dtype = arrays[0], shape, arrays[0].dtype
            if self.format != "dia" and self.dtype.char not in "?fdFD":
                raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")
            vars(self).update(zip(self.names, arrays[1] if self.format == "coo" else arrays[1:], strict=True))

        def get(self):
            data, *rest = (so.to_device(getattr(self, name), "cpu") for name in ("data", *self.names))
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
