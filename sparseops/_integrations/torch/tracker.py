"""The hook through which PyTorch follows calls. Nothing here imports PyTorch before the program has."""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from sparseops._adapters.numpy import NUMPY
from sparseops._adapters.registry import Parts
from sparseops._adapters.torch import TORCH, is_tensor
from sparseops._adapters.torch_private import are_unwatched, is_compiler_calling, teach_compiler_matmul
from sparseops._adapters.torch_tracing import exposes_constants, is_compiling
from sparseops._api.products import addmm, matmul, mv
from sparseops._core.tracking import TRACKERS
from sparseops._ops.operation import Operation
from sparseops._sparse.array import SparseArray
from sparseops._sparse.pattern import AnyPattern, Entries
from sparseops._sparse.values import Owned

_P = ParamSpec("_P")
_R = TypeVar("_R")


class _Tracker:
    def follow(
        self,
        operation: Operation,
        patterns: Sequence[AnyPattern],
        operands: Sequence[Any],
        options: Sequence[Any],
        out: Any,
    ) -> Any:
        torch = sys.modules.get("torch")
        if torch is None:
            return None
        tensors = []
        for each in (*operands, out):
            if isinstance(each, torch.Tensor):
                tensors.append(each)
        if not tensors:
            return None
        import sparseops._integrations.torch.routes as routes

        if are_unwatched(tensors, operation.autocast):
            return None
        if torch.compiler.is_dynamo_compiling():
            import sparseops._integrations.torch.compiler  # noqa: F401
        return routes.follow(operation, patterns, operands, options, out, tensors)

    def trace_pattern(self, parts: Parts, prefix: str) -> AnyPattern | None:
        if not any(is_tensor(each) and TORCH.is_traced(each) for each in (parts.first, parts.second)):
            return None
        import sparseops._integrations.torch.patterns as patterns

        return patterns.traced_pattern(parts, prefix)

    def cached_pattern(self, parts: Parts, prefix: str) -> AnyPattern | None:
        if not is_tensor(parts.first):
            return None
        import sparseops._integrations.torch.index_cache as index_cache

        return index_cache.pattern_in(parts.first, parts.second, parts.format, (parts.shape[0], parts.shape[1]), prefix)

    def trace_values(self, values: Owned) -> Any:
        if not is_compiling():
            return None
        copy = values.mirror.clone()
        return copy.numpy() if values.library is NUMPY else copy

    def exposes_constants(self) -> bool:
        return exposes_constants()

    def mirror(self, original: Entries | Owned, is_private: bool) -> Any:
        from sparseops._integrations.torch.mirrors import mirror_of

        return mirror_of(original, is_private)

    def has_compiler(self) -> bool:
        return "torch._dynamo.eval_frame" in sys.modules

    def hide(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        return sys.modules["torch"].compiler.disable(function)


def _torch_function(matrix: SparseArray) -> Callable[..., Any]:
    """A matrix's `__torch_function__`, through which PyTorch's products take it.

    The attribute is hidden from `is_tensor_like`, or `gradcheck` and others would take a matrix for a tensor. It is
    also hidden from a compiler that would swap the operands of ``@``.
    """
    # `torch.compile` first runs this getter for real, which teaches it, and then traces it.
    if is_compiling() or teach_compiler_matmul():
        return _product
    if "torch" in sys.modules and not (is_compiler_calling() or sys._getframe(1).f_code.co_name == "is_tensor_like"):
        return _product
    raise AttributeError("__torch_function__")


def _product(function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    torch, options = sys.modules["torch"], kwargs or {}
    tensor = torch.Tensor
    if function is tensor.__rmatmul__:
        return matmul(args[1], args[0])
    if function in (tensor.matmul, tensor.__matmul__, operator.matmul, torch.matmul, torch.mm, tensor.mm, torch.bmm):
        return matmul(*args, **options)
    if function is torch.sparse.mm:
        return _sparse_mm(*args, **options)
    if function is torch.mv:
        return mv(*args, **options)
    if function in (torch.addmm, tensor.addmm, torch.sparse.addmm):
        return addmm(*args, **options)
    return NotImplemented


def _sparse_mm(sparse: Any, dense: Any, reduce: str = "sum") -> Any:
    if reduce != "sum":
        raise ValueError(f"reduce must be 'sum' with a matrix of sparseops, but it is {reduce!r}. Use sparseops.gspmm.")
    return matmul(sparse, dense)


SparseArray.__torch_function__ = property(_torch_function)  # type: ignore[attr-defined]
TRACKERS.append(_Tracker())
