"""Products of a sparse tensor with a dense one, and of two sparse tensors.

Each pair of functions is a test and a replacement, which take PyTorch's own kernel and then the operator's arguments.
PyTorch allocates every result, so that it owns its memory and can be resized.
"""

import torch
from torch import Tensor

from sparseops._adapters.numpy import NUMPY
from sparseops._adapters.torch import TORCH
from sparseops._adapters.torch_private import coo_indices
from sparseops._integrations.torch.sparse_tensors import speed
from sparseops._integrations.torch.sparse_tensors.operands import (
    COO,
    CSC,
    CSR,
    DENSE,
    MISMATCHED,
    Original,
    check_factors,
    check_operands,
    check_support,
    compressed_pattern,
    compressed_tensor,
    coo_tensor,
    example_result,
    index_tensors,
    record_of,
    values_of,
    view,
)
from sparseops._integrations.torch.sparse_tensors.transposes import in_row_order
from sparseops._ops.call import execute
from sparseops._ops.products import ADDMM, MASKED_MATMUL, MATMUL, RADDMM, RMATMUL
from sparseops._ops.spgemm import SPGEMM
from sparseops._sparse.pattern import Pattern


def check_product(mat1: Tensor, mat2: Tensor) -> str | None:
    """A reason to leave mat1 @ mat2 in any operator, or None. Sizes are checked first, to keep small calls cheap."""
    if mat1.ndim != 2 or mat2.ndim not in (1, 2) or mat1.shape[1] != mat2.shape[0]:
        return check_operands(mat1, mat2) or MISMATCHED
    if mat2.layout is DENSE:
        reason = "only the term that is added is sparse" if mat1.layout is DENSE else speed.check_left(mat1, mat2)
    else:
        reason = speed.check_right(mat1, mat2) if mat1.layout is DENSE else speed.check_both(mat1, mat2)
    return reason or check_operands(mat1, mat2)


def check_mm(original: Original, mat1: Tensor, mat2: Tensor) -> str | None:
    if reason := check_product(mat1, mat2):
        return reason
    return MISMATCHED if mat2.ndim != 2 else check_support(original, mat1, mat2)


def mm(original: Original, mat1: Tensor, mat2: Tensor) -> Tensor:
    example = example_result(original, mat1, mat2)
    if example.layout is not DENSE:
        result = _sparse_product(mat1, mat2, example)
    else:
        result = _dense_product(None, mat1, mat2, 0, 1, _new_result(example, mat1, mat2))
    return original(mat1, mat2) if result is None else result


def check_addmm(
    original: Original, input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> str | None:
    return _check_sum(input, mat1, mat2, 2, beta, alpha) or check_support(original, input, mat1, mat2)


def addmm(
    original: Original, input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> Tensor:
    out = _new_result(example_result(original, input, mat1, mat2), mat1, mat2)
    result = _dense_product(input, mat1, mat2, beta, alpha, out)
    return original(input, mat1, mat2, beta=beta, alpha=alpha) if result is None else result


def check_add_to_out(
    original: Original, input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: complex = 1, alpha: complex = 1, out: Tensor
) -> str | None:
    """The test of `addmm` and `addmv` with `out`."""
    if reason := _check_sum(input, mat1, mat2, 1 if "addmv" in original.operator else 2, beta, alpha):
        return reason
    if out.layout is not DENSE or out.dtype is not input.dtype or not out.is_cpu or out.is_conj() or out.is_neg():
        return "out is not a plain dense tensor of the operands' dtype"
    if out.shape != (mat1.shape[0], *mat2.shape[1:]) or not out.is_contiguous():
        return "out is not contiguous, or must be resized"
    return check_support(_with_new_out(original), input, mat1, mat2)


def add_to_out(
    original: Original, input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: complex = 1, alpha: complex = 1, out: Tensor
) -> Tensor:
    result = _dense_product(input, mat1, mat2, beta, alpha, out)
    return original(input, mat1, mat2, beta=beta, alpha=alpha, out=out) if result is None else result


def _with_new_out(original: Original) -> Original:
    """A kernel that takes `out`, as `example_result` can call it."""

    def call_boxed(keys: object, input: Tensor, mat1: Tensor, mat2: Tensor) -> Tensor:
        return original.call_boxed(keys, input, mat1, mat2, out=input.new_empty((2,) * mat2.ndim))

    return Original(original.operator, call_boxed, original.keys)


def _check_sum(input: Tensor, mat1: Tensor, mat2: Tensor, rank: int, beta: complex, alpha: complex) -> str | None:
    if reason := check_product(mat1, mat2) or check_operands(mat1, input):
        return reason
    if input.layout is not DENSE or DENSE not in (mat1.layout, mat2.layout):
        return "a product of two sparse tensors is added to, or the sum is sparse"
    shape = (mat1.shape[0], *mat2.shape[1:])
    sizes = zip(reversed(input.shape), reversed(shape), strict=False)
    if mat2.ndim != rank or input.ndim > rank or any(size not in (1, wanted) for size, wanted in sizes):
        return MISMATCHED
    return check_factors(input.dtype, beta, alpha)


def _new_result(example: Tensor, mat1: Tensor, mat2: Tensor) -> Tensor:
    """An uninitialised tensor for a dense product, in the order of PyTorch's own."""
    rows, columns = mat1.shape[0], mat2.shape[1]
    strides = (columns, 1) if example.is_contiguous() else (1, rows)
    return torch.empty_strided((rows, columns), strides, dtype=example.dtype, device="cpu")


def _dense_product(
    input: Tensor | None, mat1: Tensor, mat2: Tensor, beta: complex, alpha: complex, out: Tensor
) -> Tensor | None:
    """Fill `out` with beta * input + alpha * (mat1 @ mat2). None, with `out` unchanged, if `record_of` gives None."""
    is_left = mat1.layout is not DENSE
    sparse, dense = (mat1, mat2) if is_left else (mat2, mat1)
    if (record := record_of(sparse)) is None:
        return None
    rows, values = in_row_order(record[0], record[1] if is_left else record[1].T, view(values_of(sparse)))
    pattern, factor, target = rows if is_left else rows.T, view(dense), view(out)
    term = None if input is None or beta == 0 else view(input)
    if not is_left and term is None and not out.is_contiguous():
        is_left, pattern, factor, target = True, pattern.T, factor.T, target.T
    if term is None and alpha == 1:
        execute(MATMUL if is_left else RMATMUL, (pattern,), (values, factor), (), target, NUMPY)
    else:
        execute(ADDMM if is_left else RADDMM, (pattern,), (values, factor, term), (beta, alpha), target, NUMPY)
    return out


def _sparse_product(mat1: Tensor, mat2: Tensor, example: Tensor) -> Tensor | None:
    """mat1 @ mat2 in the layout of `example`. None if `record_of` gives None."""
    first, second = record_of(mat1), record_of(mat2)
    if first is None or second is None:
        return None
    left, right = first[1], second[1]
    patterns, values = (left, right), (view(values_of(mat1)), view(values_of(mat2)))
    if example.layout is CSC:
        patterns, values = (right.T, left.T), values[::-1]
    products, indptr, indices = execute(SPGEMM, patterns, values, (False,), None, TORCH)
    shape, dtype = (left.shape[0], right.shape[1]), index_tensors(example)[0].dtype
    if example.layout is COO:
        return coo_tensor(coo_indices(indptr, indices), products.clone(), shape)
    indptr, indices = indptr.to(dtype, copy=True), indices.to(dtype, copy=True)
    return compressed_tensor(indptr, indices, products.clone(), shape, example.layout)


def check_sampled_addmm(
    original: Original, mask: Tensor, mat1: Tensor, mat2: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> str | None:
    if reason := check_operands(mask, mat1, mat2):
        return reason
    if (mask.layout, mat1.layout, mat2.layout) != (CSR, DENSE, DENSE):
        return "the mask is not CSR, or a factor is not dense"
    if (mat1.ndim, mat2.ndim) != (2, 2):
        return "the factors are batched"
    if mat1.shape[1] != mat2.shape[0] or mask.shape != (mat1.shape[0], mat2.shape[1]):
        return MISMATCHED
    if reason := speed.check_rows(mask, mat1.shape[1]):
        return reason
    return check_factors(mask.dtype, beta, alpha) or check_support(original, mask, mat1, mat2)


def sampled_addmm(
    original: Original, mask: Tensor, mat1: Tensor, mat2: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> Tensor:
    values = sampled_product(compressed_pattern(mask), mat1, mat2, alpha)
    values.add_(mask.values(), alpha=beta)  # Even if beta is 0, PyTorch passes on a NaN of the mask.
    dtype = example_result(original, mask, mat1, mat2).crow_indices().dtype
    indptr, indices = (each.to(dtype, copy=True) for each in index_tensors(mask))
    return compressed_tensor(indptr, indices, values, mask.shape)


def sampled_product(mask: Pattern, mat1: Tensor, mat2: Tensor, alpha: complex) -> Tensor:
    """The values of alpha * (mat1 @ mat2) at the entries of a pattern."""
    values = mat1.new_empty(mask.nnz)
    execute(MASKED_MATMUL, (mask,), (view(mat1), view(mat2)), (), view(values), NUMPY)
    return values if alpha == 1 else values.mul_(alpha)
