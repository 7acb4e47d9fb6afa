"""CUDA arrays of other libraries, made of our own device memory, for machines where those cannot run."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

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
    """Make PyTorch's CPU build pass for a CUDA one. Returns a function that moves a NumPy array to the GPU."""
    import torch

    class CudaTensor(torch.Tensor):
        is_cuda, device = True, torch.device("cuda:0")

    def on_device(array, device=None):
        return torch.from_numpy(np.asarray(Untouchable(array))).as_subclass(CudaTensor)

    def empty(shape, dtype, device):
        memory = so.to_device(np.zeros(int(np.prod(shape)) * dtype.itemsize + 16, np.uint8), device)
        return on_device(memory)[:-16].view(dtype).reshape(shape)

    monkeypatch.setattr(torch, "empty", empty)
    monkeypatch.setattr(torch, "as_tensor", on_device)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=stream.handle))
    return lambda host: on_device(so.to_device(host, "cuda"))


def imitate_cupy(monkeypatch, stream):
    """Install the few names of CuPy that we use. Returns a function that moves a NumPy array to the GPU."""

    class MemoryPointer:
        def __init__(self, mem, offset):
            self.mem, self.ptr = mem, mem.ptr + offset

        def __add__(self, offset):
            return MemoryPointer(self, offset)

    class ndarray:
        device = SimpleNamespace(id=0)

        def __init__(self, shape, dtype, memptr, strides):
            self.shape, self.dtype, self.data, self.strides = shape, dtype, memptr, strides

        def __dlpack_device__(self):
            return 2, 0

    def asarray(host):
        memory = so.to_device(host, "cuda")
        return ndarray(memory.shape, memory.dtype, MemoryPointer(memory, 0), memory.strides)

    cuda = SimpleNamespace(
        Device=nullcontext,
        MemoryPointer=MemoryPointer,
        UnownedMemory=lambda ptr, size, owner, device_id: SimpleNamespace(ptr=ptr, owner=owner),
        get_current_stream=lambda device_id: SimpleNamespace(ptr=stream.handle),
    )
    cupy = SimpleNamespace(ndarray=ndarray, cuda=cuda, empty=lambda shape, dtype: asarray(np.zeros(shape, dtype)))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return asarray
