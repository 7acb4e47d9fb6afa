"""PyTorch's table: each kernel that the switch replaces, with its test and its replacement.

Only the dispatch keys of sparse CPU tensors are touched, so a dense operation never reaches Python.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch

from sparseops._adapters.torch_private import hide_from_compiler
from sparseops._core.tracking import opaque
from sparseops._integrations import decision
from sparseops._integrations.patching import Function, replace_kernels
from sparseops._integrations.torch.sparse_tensors import gradients, products, reductions, transposes
from sparseops._integrations.torch.sparse_tensors.operands import LIBRARY, THREAD, Original

_COO, _COMPRESSED = ("SparseCPU",), ("SparseCsrCPU",)


class _Kernel(NamedTuple):
    operator: str
    dispatch_keys: tuple[str, ...]
    operation: str  # What the report calls it.
    test: Callable[..., str | None]  # Given PyTorch's kernel and the call's arguments: a reason to leave it, or None.
    replacement: Function


# `@`, `spmm`, `sparse.mm`, `mv`, `linear`, the variants with `out` and their gradients all end in one of these.
_KERNELS = [
    _Kernel("mm", _COO + _COMPRESSED, "mm", products.check_mm, products.mm),
    _Kernel("_sparse_sparse_matmul", _COO, "mm", products.check_mm, products.mm),
    _Kernel("addmm", _COO + _COMPRESSED, "addmm", products.check_addmm, products.addmm),
    _Kernel("addmm.out", _COO + _COMPRESSED, "addmm", products.check_add_to_out, products.add_to_out),
    _Kernel("addmv.out", _COMPRESSED, "mv", products.check_add_to_out, products.add_to_out),
    _Kernel("sparse_sampled_addmm", _COMPRESSED, "sampled_addmm", products.check_sampled_addmm, products.sampled_addmm),
    _Kernel("_sparse_mm_reduce_impl", _COMPRESSED, "mm with reduce", reductions.check_forward, reductions.forward),
    _Kernel(
        "_sparse_mm_reduce_impl_backward",
        _COMPRESSED,
        "gradient of mm with reduce",
        reductions.check_backward,
        reductions.backward,
    ),
]
# Kernels that run before a product's own. Each replacement decides for itself whether to call PyTorch's.
_STEPS: list[tuple[str, str, Function]] = [
    ("_sparse_mm", "AutogradCPU", gradients.sparse_mm),
    ("_sparse_addmm", "AutogradCPU", gradients.sparse_addmm),
    ("t", "SparseCPU", transposes.transposed_coo),
]


def _as_kernel(operator: str, route: Function, call_boxed: Function) -> Function:
    """The function that the dispatcher calls."""

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if THREAD.is_in_original:
            return call_boxed(keys, *args, **kwargs)
        return route(Original(operator, call_boxed, keys), *args, **kwargs)

    # `opaque` costs time on each call, and one product enters up to four of our kernels, even if it is left to PyTorch.
    return kernel if hide_from_compiler(kernel.__code__) else opaque(kernel)


def install(undo: ExitStack) -> None:
    if not hasattr(torch.library, "get_kernel"):
        decision.remark(f"PyTorch's sparse tensors were left alone: they need PyTorch 2.9, not {torch.__version__}.")
        return
    wrappers = {(operator, key): partial(_as_kernel, operator, step) for operator, key, step in _STEPS}
    for operator, dispatch_keys, operation, test, replacement in _KERNELS:
        route = decision.routed(LIBRARY, operation, test, replacement, Original.__call__)
        wrappers.update({(operator, key): partial(_as_kernel, operator, route) for key in dispatch_keys})
    replace_kernels(wrappers, undo)
