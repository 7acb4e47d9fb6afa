"""The operators for products, and their gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sparseops import _products
from sparseops._handles import target_of
from sparseops._multiply import product_dtype
from sparseops._torch.arguments import NO_GRADIENTS, Graph, matrix_of, numpy_dtype, tensor_on, torch_dtype


@torch.library.custom_op("sparseops::product", mutates_args=())
def product(
    handle: Tensor,
    sizes: Sequence[int],
    flip: bool,
    values: Tensor | None,
    stored: torch.dtype | None,
    dense: Tensor,
    form: str,
) -> Tensor:
    """`form` is "mv", "matmul" or, for dense @ sparse, "rmatmul".

    The matrix has `values`, or else the handle's own as the dtype `stored`, or else is a pattern.
    """
    matrix = matrix_of(handle, sizes, flip, stored)
    if values is not None:
        matrix = matrix.with_data(values)
    if form == "mv":
        return _products.multiply_vector(matrix, dense, None)
    x, y = (matrix, dense) if form == "matmul" else (dense, matrix)
    return _products.multiply_arrays(x, y, form == "matmul", None).contiguous()


@product.register_fake
def _(
    handle: Tensor,
    sizes: Sequence[int],
    flip: bool,
    values: Tensor | None,
    stored: torch.dtype | None,
    dense: Tensor,
    form: str,
) -> Tensor:
    shape = list(dense.shape)
    shape[_summed_axis(dense, form)] = sizes[form == "rmatmul"]
    return dense.new_empty(shape, dtype=_dtype(stored or (dense if values is None else values).dtype, dense.dtype))


def _save_product(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, ctx.stored, dense, ctx.form = inputs[3:]
    ctx.graph, ctx.dtypes = Graph(*inputs[:3]), (None if values is None else values.dtype, dense.dtype)
    ctx.save_for_backward(values if ctx.needs_input_grad[5] else None, dense if ctx.needs_input_grad[3] else None)


def _product_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    values, dense = ctx.saved_tensors
    grad, to_values, to_dense = grad.contiguous(), None, None
    if ctx.needs_input_grad[3]:
        rows, columns = _by_node(grad, ctx.form), _by_node(dense.conj(), ctx.form)
        if ctx.form == "rmatmul":
            rows, columns = columns, rows
        to_values = _within(masked_matmul(*ctx.graph, rows, columns.T), ctx.dtypes[0])
    if ctx.needs_input_grad[5]:
        to_dense = product(*ctx.graph.transposed(), values, ctx.stored, grad.conj(), ctx.form)
        to_dense = _within(to_dense.conj().resolve_conj(), ctx.dtypes[1])
    return *NO_GRADIENTS, to_values, None, to_dense, None


product.register_autograd(_product_backward, setup_context=_save_product)


@torch.library.custom_op("sparseops::masked_matmul", mutates_args=())
def masked_matmul(handle: Tensor, sizes: Sequence[int], flip: bool, x: Tensor, y: Tensor) -> Tensor:
    """The values of the result."""
    return _products.multiply_masked(x, y, matrix_of(handle, sizes, flip)).data


@masked_matmul.register_fake
def _(handle: Tensor, sizes: Sequence[int], flip: bool, x: Tensor, y: Tensor) -> Tensor:
    return x.new_empty(sizes[2], dtype=_dtype(x.dtype, y.dtype))


def _save_masked(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, y = inputs[3:]
    ctx.graph, ctx.dtypes = Graph(*inputs[:3]), (x.dtype, y.dtype)
    ctx.save_for_backward(x if ctx.needs_input_grad[4] else None, y if ctx.needs_input_grad[3] else None)


def _masked_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, y = ctx.saved_tensors
    to_x = to_y = None
    if ctx.needs_input_grad[3]:
        to_x = _within(product(*ctx.graph, grad, None, y.conj().T, "matmul"), ctx.dtypes[0])
    if ctx.needs_input_grad[4]:
        to_y = _within(product(*ctx.graph.transposed(), grad, None, x.conj(), "matmul").T, ctx.dtypes[1])
    return *NO_GRADIENTS, to_x, to_y


masked_matmul.register_autograd(_masked_backward, setup_context=_save_masked)


@torch.library.custom_op("sparseops::own_values", mutates_args=())
def own_values(handle: Tensor, entries: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A copy of a matrix's private values, which the other arguments describe."""
    return tensor_on(target_of(int(handle)).read()).reshape(entries).to(device, dtype, copy=True)


@own_values.register_fake
def _(handle: Tensor, entries: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(entries, dtype=dtype, device=device)


def _dtype(first: torch.dtype, second: torch.dtype) -> torch.dtype:
    return torch_dtype(product_dtype(numpy_dtype(first), numpy_dtype(second)))


def _summed_axis(dense: Tensor, form: str) -> int:
    return -2 if form == "matmul" and dense.ndim > 1 else -1


def _by_node(dense: Tensor, form: str) -> Tensor:
    """One row for each index of the matrix, with all the batches side by side."""
    return dense.movedim(_summed_axis(dense, form), 0).unsqueeze(-1).flatten(1)


def _within(grad: Tensor, dtype: torch.dtype) -> Tensor:
    """A real operand of a complex product has the real part of the gradient."""
    return grad.real if grad.is_complex() and not dtype.is_complex else grad
