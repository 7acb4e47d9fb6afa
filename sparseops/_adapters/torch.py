"""Dense PyTorch tensors. `torch.compile` can trace the checks that recognise one."""

import sys
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, TypeGuard

import numpy as np

from sparseops._adapters.registry import LIBRARIES, Library
from sparseops._adapters.tensor_memory import view_tensor
from sparseops._adapters.torch_private import is_transforming
from sparseops._adapters.torch_tracing import has_no_memory, has_tangent, is_recording
from sparseops._core.arrays import Dense
from sparseops._core.broadcast import spanned_items
from sparseops._core.dtypes import NUMBERS, DType, bfloat16, name_of


def is_tensor(array: object) -> TypeGuard[Any]:
    """Whether `array` is a PyTorch tensor, without importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def is_device(device: object) -> bool:
    """Whether `device` is a `torch.device`. Its `str` is spelt as our device names are."""
    return "torch" in sys.modules and isinstance(device, sys.modules["torch"].device)


def is_dtype(dtype: object) -> bool:
    return "torch" in sys.modules and isinstance(dtype, sys.modules["torch"].dtype)


def require_strided(tensor: Any, name: str) -> None:
    if tensor.layout != sys.modules["torch"].strided or tensor.is_nested:
        raise TypeError(f"{name} must be a dense tensor, but its layout is {tensor.layout}")


@cache
def _numpy_dtypes() -> dict[Any, str]:
    return {getattr(sys.modules["torch"], name): name for name in NUMBERS}


def numpy_dtype(dtype: Any, name: str) -> DType:
    """NumPy's dtype for a PyTorch one. An error calls the tensor `name`."""
    if dtype not in _numpy_dtypes():
        raise TypeError(f"{name} must be an array of {', '.join(NUMBERS)}, but it has dtype {dtype}")
    return bfloat16() if (text := _numpy_dtypes()[dtype]) == "bfloat16" else np.dtype(text)


def torch_dtype(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], name_of(dtype))


def _signature(tensor: Any) -> tuple[Hashable, int] | None:
    if not tensor.is_cuda or tensor.layout is not sys.modules["torch"].strided:
        return None
    if tensor.is_nested or tensor.is_conj() or tensor.is_neg():
        return None
    shape, steps, pointer = tensor.shape, tensor.stride(), tensor.data_ptr()
    if (span := spanned_items(shape, steps)) and (
        not pointer or (tensor.storage_offset() + span) * tensor.itemsize > tensor.untyped_storage().nbytes()
    ):
        return None  # The general path deals with a tensor that has no memory.
    return (shape, steps, tensor.dtype, tensor.device), pointer


class _Torch(Library):
    records_history = True
    signature = staticmethod(_signature)

    def recognises(self, array: object) -> bool:
        return is_tensor(array)

    def view(self, array: Any, name: str) -> Dense:
        require_strided(array, name)
        if array.is_cuda:
            from sparseops._adapters.cuda.torch import TENSORS

            return TENSORS.view(array, numpy_dtype(array.dtype, name), name)
        if not array.is_cpu:
            raise ValueError(f"{name} must be on the CPU or a CUDA device, but it is on {array.device}")
        return view_tensor(array, name)

    def dtype_of(self, array: Any, name: str) -> DType:
        return numpy_dtype(array.dtype, name)

    def cast(self, array: Any, dtype: DType) -> Any:
        return array.to(torch_dtype(dtype))

    def concatenate(self, arrays: Sequence[Any]) -> Any:
        return sys.modules["torch"].cat(arrays)

    def view_output(self, out: Any) -> Dense:
        if out.is_conj() or out.is_neg():
            raise ValueError("out is a lazily conjugated or negated tensor. Pass out.resolve_conj().resolve_neg().")
        return self.view(out, "out")

    def wrap(self, dense: Any) -> Any:
        if not isinstance(dense, np.ndarray):
            from sparseops._adapters.cuda.torch import TENSORS

            return TENSORS.wrap(dense)
        torch = sys.modules["torch"]
        if name_of(dense.dtype) == "bfloat16":
            return torch.from_numpy(dense.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(dense)

    def note_write(self, out: Any) -> None:
        sys.modules["torch"].autograd.graph.increment_version(out)

    def is_trainable(self, array: Any) -> bool:
        return array.requires_grad or has_tangent(array)

    def expects_backward(self, array: Any) -> bool:
        return bool(array.requires_grad and sys.modules["torch"].is_grad_enabled())

    def needs_gradient(self, array: Any) -> bool:
        return self.expects_backward(array) or has_tangent(array)

    def is_traced(self, array: Any) -> bool:
        return is_recording() or is_transforming() or has_no_memory(array)


TORCH: Library = _Torch()
LIBRARIES.append(TORCH)
