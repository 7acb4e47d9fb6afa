"""CUDA arrays of other libraries, made of our own device memory, for machines where those cannot run."""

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

    def empty_strided(shape, steps, dtype, device):
        size = int(np.prod(shape)) * dtype.itemsize
        return put(np.full(size + 16, 255, np.uint8)).narrow(0, 0, size).view(dtype).as_strided(shape, steps)

    monkeypatch.setattr(torch, "empty_strided", empty_strided)
    monkeypatch.setattr(torch, "as_tensor", on_device)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: stream.handle, raising=False)
    return put
