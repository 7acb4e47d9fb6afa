"""Sparse PyTorch tensors."""

import sys
from functools import cache
from typing import Any

from sparseops._adapters.registry import SPARSE_LIBRARIES, Parts, SparseLibrary
from sparseops._adapters.torch import TORCH, is_tensor
from sparseops._adapters.torch_tracing import is_recording


class _SparseTensors(SparseLibrary):
    carries_gradients = needs_sorted_rows = True
    marker_attribute = "layout"

    def recognises(self, a: object) -> bool:
        torch = sys.modules.get("torch")
        return torch is not None and isinstance(a, torch.Tensor) and a.layout != torch.strided

    def parts(self, a: Any, name: str, *, differentiable: bool) -> Parts:
        torch, shape = sys.modules["torch"], tuple(a.shape)
        if a.dense_dim():
            raise ValueError(f"{name} must be sparse along all its axes, but it has {a.dense_dim()} dense")
        if not differentiable:
            a = a.detach()
        if a.layout == torch.sparse_csr:
            return Parts("csr", a.crow_indices(), a.col_indices().flatten(), _compressed_values(a), shape)
        if a.layout == torch.sparse_csc:
            return Parts("csc", a.ccol_indices(), a.row_indices().flatten(), _compressed_values(a), shape)
        if a.layout != torch.sparse_coo:
            raise TypeError(f"{name} must have the layout sparse_csr, sparse_csc or sparse_coo, but it has {a.layout}")
        if TORCH.needs_gradient(a):
            a = a.coalesce()  # PyTorch has no gradient for the values otherwise.
        indices = a._indices()
        first, second = (indices[:2], indices[2]) if len(shape) == 3 else indices
        return Parts("coo", first, second, _unviewed(a.values() if a.is_coalesced() else a._values()), shape)

    def like(self, a: Any, parts: Parts, data: Any) -> Any:
        result = _assembled(a, parts, data.detach())
        return _with_gradient().apply(data, result) if data.requires_grad else result

    def from_rows(self, a: Any, rows: Parts, *, is_sorted: bool) -> Any:
        arrays = rows.first, rows.second, rows.data
        indptr, indices, data = (each if is_tensor(each) else TORCH.wrap(each) for each in arrays)
        result = sys.modules["torch"].sparse_csr_tensor(
            indptr.long(), indices.long(), data.detach(), rows.shape, check_invariants=False
        )
        return _with_gradient().apply(data, result) if data.requires_grad else result

    def deepcopy(self, a: Any, memo: dict[int, Any]) -> Any:
        """PyTorch's own fails on a sparse parameter, and on the compressed layouts."""
        if id(a) not in memo:
            twin, parameter = a.detach().clone(), sys.modules["torch"].nn.Parameter
            is_parameter = isinstance(a, parameter)
            memo[id(a)] = parameter(twin, a.requires_grad) if is_parameter else twin.requires_grad_(a.requires_grad)
        return memo[id(a)]

    def merged(self, a: Any) -> Any:
        return a.coalesce() if a.is_sparse else a

    def require_preparable(self, a: Any) -> None:
        if a.requires_grad and a.is_sparse and not a.is_coalesced():
            raise ValueError("PyTorch has no gradient for the values of an uncoalesced tensor. Pass a.coalesce().")


def _compressed_values(a: Any) -> Any:
    values = a.values()
    if values.grad_fn is not None:
        values.register_hook(_refuse_second_order)
    return _unviewed(values).flatten()


def _unviewed(values: Any) -> Any:
    """A sparse tensor's values as a tensor that is not a view of it, since `torch.compile` fails on such a view."""
    return values.detach() if values.grad_fn is None and not is_recording() else values.clone()


def _refuse_second_order(grad: object) -> None:
    """Raise in a backward pass with `create_graph`, since PyTorch would silently drop the second derivative."""
    if sys.modules["torch"].is_grad_enabled():
        raise NotImplementedError(
            "create_graph=True is not supported through PyTorch's sparse tensors. Use matrix.with_data(values)."
        )


def _assembled(a: Any, parts: Any, data: Any) -> Any:
    torch = sys.modules["torch"]
    if parts.format == "coo":
        indices = torch.stack((parts.first, parts.second))
        return torch.sparse_coo_tensor(indices, data, a.shape, check_invariants=False, is_coalesced=a.is_coalesced())
    first, second = parts.first.clone(), parts.second.clone()
    return torch.sparse_compressed_tensor(first, second, data, a.shape, layout=a.layout, check_invariants=False)


def _coordinates(parts: Any) -> tuple[Any, Any]:
    """Each entry's row and column."""
    first, second = parts.first.long(), parts.second.long()
    if parts.format == "coo":
        return first, second
    expanded = sys.modules["torch"].repeat_interleave(first.diff(), output_size=len(second))
    return (expanded, second) if parts.format == "csr" else (second, expanded)


def _values_at(grad: Any, entries: Any) -> Any:
    """`grad` at the entries of the sparse tensor `entries`.

    A sparse `grad` may have other entries, or another order.
    """
    torch, parts = sys.modules["torch"], SPARSE_TENSORS.parts(entries, "the result", differentiable=False)
    if grad.layout == torch.strided:
        return grad[_coordinates(parts)]
    _refuse_second_order(grad)
    if grad.layout == entries.layout and (not grad.is_sparse or entries.is_coalesced()):
        given = SPARSE_TENSORS.parts(grad, "the gradient", differentiable=False)
        if torch.equal(given.second, parts.second) and torch.equal(given.first, parts.first):
            return given.data
    rows, columns = _coordinates(parts)
    grad, width = grad.to_sparse_coo(), grad.shape[1]
    grad = torch.sparse_coo_tensor(grad._indices(), grad._values(), grad.shape, check_invariants=False).coalesce()
    present, wanted = grad.indices()[0] * width + grad.indices()[1], rows * width + columns
    places = torch.searchsorted(present, wanted)
    found = torch.cat((present, present.new_full((1,), -1)))[places] == wanted
    return torch.cat((grad.values(), grad.values().new_zeros(1)))[places].where(found, 0)


@cache
def _with_gradient() -> Any:
    import torch

    class SparseResult(torch.autograd.Function):  # type: ignore[misc]
        """`data` at the entries of `a`. The gradient of PyTorch's own constructor goes through a dense matrix."""

        @staticmethod
        def forward(ctx: Any, data: Any, a: Any) -> Any:
            ctx.entries = a  # No one else has it, and the result gets copies of its indices.
            return _assembled(a, SPARSE_TENSORS.parts(a, "the result", differentiable=False), data.detach())

        @staticmethod
        def backward(ctx: Any, grad: Any) -> tuple[Any, None]:
            return _values_at(grad, ctx.entries), None

    return SparseResult


SPARSE_TENSORS = _SparseTensors()
SPARSE_LIBRARIES.append(SPARSE_TENSORS)
