"""Whether PyTorch is compiling, recording or differentiating the caller. `torch.compile` can trace these checks."""

import sys
from typing import Any

from sparseops._adapters.torch_private import is_compiler_exporting, may_be_recording


def is_symbol(value: object) -> bool:
    """Whether `value` is a symbolic size, as a tracer makes them."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.SymInt)


def is_compiling() -> bool:
    """Whether `torch.compile` is tracing the caller."""
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def is_recording() -> bool:
    """Whether a tracer is at work that records operators, and may do so on real tensors."""
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    if not may_be_recording():
        return False
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return torch.jit.is_tracing() or (proxies is not None and proxies.get_proxy_mode() is not None)


def is_exporting() -> bool:
    """Whether `torch.export` is tracing the caller. Before PyTorch 2.7, only its strict mode can be told."""
    compiler = sys.modules["torch"].compiler
    if hasattr(compiler, "is_exporting"):
        return compiler.is_exporting()
    return compiler.is_dynamo_compiling() and is_compiler_exporting()


def exposes_constants() -> bool:
    """Whether a program is being recorded that lets its user reach the tensors that it captures.

    `torch.export`, `torch.jit.trace` and `make_fx` do. `torch.compile` does not.
    """
    return is_exporting() or (not is_compiling() and is_recording())


def has_no_memory(tensor: Any) -> bool:
    """Whether only operators can read a tensor, as when it is fake, or mapped by `torch.vmap`."""
    torch = sys.modules["torch"]
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return True
    try:
        return tensor.layout == torch.strided and tensor.data_ptr() is None
    except RuntimeError:
        return True


def has_tangent(tensor: Any) -> bool:
    """Whether forward-mode differentiation follows a tensor."""
    return sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None
