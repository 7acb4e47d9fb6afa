"""From a public function's arguments to an operator's. `torch.compile` traces this module."""

import operator

import numpy as np
import torch
from torch import Tensor

from sparseops._arrays import as_dense, copy_of
from sparseops._dtypes import native
from sparseops._libraries import Array
from sparseops._matrix import Matrix, SparseLike, prepare
from sparseops._torch import binary, messages, products, softmax
from sparseops._torch.arguments import Graph, tensor_on
from sparseops._torch.sparse import SparseResult
from sparseops._tracking import has_tangent, is_compiling, needs_gradient
from sparseops._values import Values

_CAST_BY_AUTOCAST = (torch.float16, torch.bfloat16, torch.float32)


def product(form: str, sparse: SparseLike, sparse_name: str, array: Array, name: str, out: Array | None) -> Tensor:
    """`mv` and `matmul`; `form` is as for the operator."""
    if needs_gradient(sparse) and sparse.layout == torch.sparse_coo:
        sparse = sparse.coalesce()  # PyTorch has no gradient for the values otherwise.
    matrix, dense = _matrix(sparse, sparse_name), _tensor(array, name)
    own, values = matrix._values.own_dtype, _optional(matrix._values.shared, "data")
    stored = None if own is None else getattr(torch, own)
    if out is None:
        dense, values, stored = _autocast(dense), _autocast(values), _autocast_dtype(stored, dense)
    return _deliver(products.product(*_graph(matrix, own is not None), values, stored, dense, form), out)


def masked_matmul(x: Array, y: Array, mask: SparseLike) -> SparseLike:
    matrix = _pattern(mask, "mask")
    values = products.masked_matmul(*_graph(matrix), _autocast(_tensor(x, "x")), _autocast(_tensor(y, "y")))
    return matrix.with_data(values) if matrix is mask else SparseResult.apply(values, mask.detach(), matrix)


def gsddmm(g: SparseLike, op: str, lhs: Array | None, rhs: Array | None, lhs_target: str, rhs_target: str) -> Tensor:
    return messages.gsddmm(*_graph(_pattern(g, "g")), op, *_operands(op, lhs, rhs), lhs_target, rhs_target)


def gspmm(g: SparseLike, op: str, reduce_op: str, lhs: Array | None, rhs: Array | None) -> Tensor:
    return messages.gspmm(*_graph(_pattern(g, "g")), op, *_operands(op, lhs, rhs), reduce_op)


def edge_softmax(g: SparseLike, logits: Array, norm_by: str) -> Tensor:
    graph = _graph(_pattern(g, "g"))
    return softmax.edge_softmax(*(graph if norm_by == "dst" else graph.transposed()), _tensor(logits, "logits"))


def attention(g: SparseLike, query: Array, key: Array, value: Array, scale: float | None, bias: Array | None) -> Tensor:
    operands = _tensor(query, "query"), _tensor(key, "key"), _tensor(value, "value"), _optional(bias, "bias")
    return softmax.attention(*_graph(_pattern(g, "g")), *[_autocast(each) for each in operands], scale)


def elementwise(operation: str, x: Array, y: Array, axis: int, out: Array | None) -> Tensor:
    if not hasattr(axis, "__index__"):
        raise TypeError(f"axis must be an integer, but it is a {type(axis).__name__}")
    if type(y) in (bool, int, float, complex):
        operands = _tensor(x, "x"), None, y
    elif type(x) in (bool, int, float, complex):
        operands = None, _tensor(y, "y"), x
    else:
        operands = _beside(x, "x", y), _beside(y, "y", x), None
    return _deliver(binary.elementwise(operation, *operands, operator.index(axis)), out)


def own_values(values: Values, device: str) -> Tensor:
    """`matrix.data`, for private values."""
    handle, dtype = torch.from_numpy(values.own_handle), getattr(torch, str(values.own_dtype))
    return products.own_values(handle, values.pattern.nnz, dtype, torch.device(device))


def _matrix(sparse: SparseLike, name: str) -> Matrix:
    return sparse if isinstance(sparse, Matrix) else prepare(sparse, name)


def _pattern(sparse: SparseLike, name: str) -> Matrix:
    """A matrix whose values are ignored."""
    return _matrix(sparse.detach() if isinstance(sparse, Tensor) else sparse, name)


def _graph(matrix: Matrix, with_values: bool = False) -> Graph:
    handle = matrix._values.own_handle if with_values else matrix._values.pattern_handle
    return Graph(torch.from_numpy(handle), (*matrix._shape, matrix._pattern.nnz), matrix._flip)


def _tensor(array: Array, name: str) -> Tensor:
    """Another library's array is copied, as PyTorch could not tell if it changed before the backward pass."""
    if not isinstance(array, Tensor):
        if is_compiling():
            return torch.from_numpy(np.asarray(array)).clone()
        dense = as_dense(array, name)
        return tensor_on(copy_of(dense, native(dense.dtype)))
    if has_tangent(array):
        raise NotImplementedError(f"{name} has a forward-mode tangent, but only backward gradients are supported")
    if array.layout != torch.strided or array.is_nested:
        raise TypeError(f"{name} must be a dense tensor, but its layout is {array.layout}")
    return array


def _optional(array: Array | None, name: str) -> Tensor | None:
    return None if array is None else _tensor(array, name)


def _operands(op: str, lhs: Array | None, rhs: Array | None) -> tuple[Tensor | None, Tensor | None]:
    return (
        None if op == "copy_rhs" else _tensor(lhs, "lhs_data"),
        None if op == "copy_lhs" else _tensor(rhs, "rhs_data"),
    )


def _beside(array: Array, name: str, other: Array) -> Tensor:
    """A NumPy scalar has no device, so it goes to that of the other operand."""
    tensor = _tensor(array, name)
    return tensor.to(other.device) if isinstance(array, np.generic) and isinstance(other, Tensor) else tensor


def _autocast_dtype(dtype: torch.dtype | None, like: Tensor) -> torch.dtype | None:
    kind = "cuda" if like.is_cuda else "cpu"
    return torch.get_autocast_dtype(kind) if dtype in _CAST_BY_AUTOCAST and torch.is_autocast_enabled(kind) else dtype


def _autocast(tensor: Tensor | None) -> Tensor | None:
    """`register_autocast` would fix one dtype, where a product must take whichever the caller chose."""
    return None if tensor is None else tensor.to(_autocast_dtype(tensor.dtype, tensor))


def _deliver(result: Tensor, out: Array | None) -> Tensor:
    if out is None:
        return result
    if not isinstance(out, Tensor):
        raise TypeError(f"out must be a tensor while PyTorch traces the call, but it is a {type(out).__name__}")
    if out.dtype != result.dtype:
        raise TypeError(f"out must have the result's dtype {result.dtype}, but it has dtype {out.dtype}")
    if out.shape != result.shape or out.device != result.device:
        raise ValueError(
            f"out must have the result's shape {tuple(result.shape)} and be on {result.device}, "
            f"but it has shape {tuple(out.shape)} and is on {out.device}"
        )
    return out.copy_(result)
