"""`torch.sparse.mm` and `torch.sparse.addmm`, where autograd records them.

For the gradient of a COO tensor, PyTorch's formula multiplies two dense matrices into one of the sparse tensor's whole
shape, and then masks it. No sparse kernel is called for that, so it can be replaced only here.
"""

from typing import Any

import torch
from torch import Tensor

from sparseops._adapters.torch_private import (
    is_gradient_requested,
    is_in_forward_mode,
    is_transforming,
    may_be_recording,
)
from sparseops._adapters.torch_tracing import has_no_memory
from sparseops._integrations import decision
from sparseops._integrations.torch.index_cache import pattern_in, prepared_in
from sparseops._integrations.torch.sparse_tensors import speed
from sparseops._integrations.torch.sparse_tensors.operands import (
    COO,
    DENSE,
    LIBRARY,
    Original,
    check_operands,
    coo_tensor,
    index_tensors,
)
from sparseops._integrations.torch.sparse_tensors.products import sampled_product

OPERATION = "gradient of a COO tensor"


def sparse_mm(original: Original, sparse: Tensor, dense: Tensor) -> Tensor:
    """The autograd kernel of `aten::_sparse_mm`. PyTorch's fills a whole matrix with zeros that are never read."""
    is_product = dense.layout is DENSE and sparse.layout is not DENSE and sparse.ndim == dense.ndim == 2
    if is_product and sparse.shape[0] * dense.shape[1] >= speed.MANY_ELEMENTS and not _are_intercepted(sparse, dense):
        zeros = dense.new_zeros(()).expand(sparse.shape[0], dense.shape[1])
        return torch.sparse.addmm(zeros, sparse, dense, beta=0, alpha=1)
    return original.call_boxed(original.keys, sparse, dense)


def sparse_addmm(
    original: Original, input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> Tensor:
    """The autograd kernel of `aten::_sparse_addmm`. The forward product is recorded by the kernel that runs it."""
    if mat1.requires_grad and mat1.layout is COO and torch.is_grad_enabled():
        if (reason := _check(input, mat1, mat2, beta, alpha)) is None:
            return _SparseAddmm.apply(input, mat1, mat2, beta, alpha)
        decision.count(LIBRARY, OPERATION, reason)
    return original.call_boxed(original.keys, input, mat1, mat2, beta=beta, alpha=alpha)


def _check(input: Tensor, mat1: Tensor, mat2: Tensor, beta: complex, alpha: complex) -> str | None:
    if _are_intercepted(input, mat1, mat2):
        return "it is under autocast, a tracer, torch.func or forward mode"
    if reason := check_operands(mat1, mat2, input):
        return reason
    if input.layout is not DENSE or mat2.layout is not DENSE or mat2.ndim != 2:
        return "the other operands are not dense matrices"
    if isinstance(beta, complex) or isinstance(alpha, complex):
        return "beta or alpha is complex"
    return speed.check_dense_gradient(mat1, mat2)


def _are_intercepted(*tensors: Tensor) -> bool:
    """Whether anything but plain autograd stands between an operator on these tensors and its kernel."""
    is_followed = is_transforming() or is_in_forward_mode() or may_be_recording()
    return is_followed or torch.is_autocast_enabled("cpu") or any(map(has_no_memory, tensors))


class _SparseAddmm(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, input: Tensor, mat1: Tensor, mat2: Tensor, beta: float, alpha: float) -> Tensor:
        ctx.save_for_backward(mat1, mat2)
        ctx.beta, ctx.alpha = beta, alpha
        return torch.addmm(input, mat1, mat2, beta=beta, alpha=alpha)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        mat1, mat2 = ctx.saved_tensors
        needs_input, needs_mat1, needs_mat2 = (is_gradient_requested(node) for node, _ in ctx.next_functions)
        to_input = _scaled(grad, ctx.beta) if needs_input else None
        to_mat2 = _scaled(mat1.t().conj().mm(grad), ctx.alpha) if needs_mat2 else None
        if not needs_mat1:
            return to_input, None, to_mat2, None, None
        reason = None
        if torch.is_grad_enabled() or grad.layout is not DENSE or _are_intercepted(grad):
            reason = "the backward pass is itself differentiated or traced, or is given a sparse gradient"
        gradient = _masked_gradient if reason is None else _gradient_through_dense
        to_mat1 = decision.run(LIBRARY, OPERATION, reason, gradient, grad, mat1, mat2, ctx.alpha)
        return to_input, to_mat1, to_mat2, None, None


def _scaled(grad: Tensor, factor: float) -> Tensor:
    return grad if factor == 1 else grad * factor


def _gradient_through_dense(grad: Tensor, sparse: Tensor, dense: Tensor, alpha: float) -> Tensor:
    return _scaled(grad.mm(dense.mH), alpha).sparse_mask(sparse.coalesce())


def _masked_gradient(grad: Tensor, sparse: Tensor, dense: Tensor, alpha: float) -> Tensor:
    """The gradient of `sparse`, at its entries alone. It is coalesced as PyTorch's is, by one sort for each pattern."""
    shape = tuple(sparse.shape)
    prepared = prepared_in(*index_tensors(sparse), "coo", shape)
    indices, mask = sparse._indices(), prepared.pattern
    if not sparse.is_coalesced():
        if "coalesced" not in prepared.derived:
            indices = sparse.coalesce()._indices().clone()
            prepared.derived["coalesced"] = indices, pattern_in(indices[0], indices[1], "coo", shape)
        indices, mask = prepared.derived["coalesced"]
    return coo_tensor(indices.clone(), sampled_product(mask, grad, dense.mH, alpha), shape)
