"""What every kernel asks of its tensors: whether we would treat them just as PyTorch does, and what they hold."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sparseops._adapters.tensor_memory import view_tensor
from sparseops._core.arrays import Dense
from sparseops._core.dtypes import has_bfloat16
from sparseops._integrations.reasons import NEEDS_ML_DTYPES
from sparseops._integrations.torch.index_cache import Prepared, prepared_if_valid, prepared_in
from sparseops._sparse.pattern import Pattern

LIBRARY = "PyTorch"
COO, CSR, CSC, DENSE = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.strided
FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
MISMATCHED = "the operands' shapes do not match"

_LAYOUT_NAMES = {COO: "COO", CSR: "CSR", CSC: "CSC", DENSE: "dense"}
_DTYPES = frozenset((*FLOATS, torch.complex64, torch.complex128, torch.int64))


class _Thread(threading.local):
    is_in_original = False


THREAD = _Thread()


class Original:
    """PyTorch's own kernel, bound to one call's dispatch keys. The products that it calls are PyTorch's too."""

    __slots__ = ("call_boxed", "keys", "operator")

    def __init__(self, operator: str, call_boxed: Callable[..., Any], keys: Any) -> None:
        self.operator, self.call_boxed, self.keys = operator, call_boxed, keys

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            THREAD.is_in_original = True
            return self.call_boxed(self.keys, *args, **kwargs)
        finally:
            THREAD.is_in_original = False


_examples: dict[tuple[Any, ...], Any] = {}


def example_result(original: Original, *args: Any) -> Any:
    """What PyTorch's kernel gives for 2 by 2 operands of the same kinds, or None if it refuses them.

    Which layouts and dtypes it takes, and how it lays out their result, depends on its release and on its build.
    """
    key = original.operator, *[_kind(each) if isinstance(each, Tensor) else each for each in args]
    if key not in _examples:
        try:
            _examples[key] = original(*[_example(each) if isinstance(each, Tensor) else each for each in args])
        except RuntimeError:
            _examples[key] = None
    return _examples[key]


def _kind(tensor: Tensor) -> tuple[Any, ...]:
    if (layout := tensor.layout) is DENSE or layout is COO:
        return layout, tensor.dtype, tensor.ndim
    return layout, tensor.dtype, (tensor.crow_indices() if layout is CSR else tensor.ccol_indices()).dtype


def _example(tensor: Tensor) -> Tensor:
    if tensor.layout is DENSE:
        return tensor.new_ones((2,) * tensor.ndim)
    first, second = (index_tensors(tensor)[0].new_tensor(range(count)) for count in (3, 2))
    values = values_of(tensor).new_ones(2)
    if tensor.layout is COO:
        return coo_tensor(torch.stack([second, second]), values, (2, 2))
    return compressed_tensor(first, second, values, (2, 2), tensor.layout)


def check_operands(*tensors: Tensor) -> str | None:
    """A reason to leave any call on these tensors, or None. Indices are checked later, as they are read."""
    dtype = tensors[0].dtype
    for each in tensors:
        if (layout := each.layout) not in _LAYOUT_NAMES:
            return f"the layout is {layout}; we take COO, CSR and CSC"
        if layout is not DENSE and (each.ndim != 2 or each.dense_dim()):
            return "the sparse tensor is batched, or has dense axes"
        if each.dtype is not dtype:
            return f"the dtypes differ: {dtype} and {each.dtype}"
        if not each.is_cpu:
            return f"an operand is on {each.device.type}"
    if dtype is torch.bfloat16 and not has_bfloat16():
        return NEEDS_ML_DTYPES
    return None if dtype in _DTYPES else f"the dtype is {dtype}; we take floats, complex and int64"


def check_factors(dtype: torch.dtype, beta: complex, alpha: complex) -> str | None:
    """A reason to leave a call with this `beta` and `alpha`, or None."""
    if alpha == 0:
        return "alpha is 0"
    allowed = (int, float, complex) if dtype.is_complex else (int, float) if dtype.is_floating_point else (int,)
    if type(beta) not in allowed or type(alpha) not in allowed:
        return f"beta or alpha is of a kind that {dtype} does not hold"
    return None


def check_support(original: Original, *args: Any) -> str | None:
    """A reason to leave a call that PyTorch would refuse, so that it raises its own error; or None."""
    if example_result(original, *args) is not None:
        return None
    layouts = ", ".join(_LAYOUT_NAMES[each.layout] for each in args if isinstance(each, Tensor))
    return f"PyTorch refuses these layouts ({layouts}) in {args[0].dtype}"


def index_tensors(sparse: Tensor) -> tuple[Tensor, Tensor]:
    """The rows and columns of a COO tensor, or the indptr and indices of a compressed one."""
    if sparse.layout is COO:
        return sparse._indices().unbind()
    if sparse.layout is CSR:
        return sparse.crow_indices(), sparse.col_indices()
    return sparse.ccol_indices(), sparse.row_indices()


def values_of(sparse: Tensor) -> Tensor:
    return sparse._values() if sparse.layout is COO else sparse.values()


def record_of(sparse: Tensor) -> tuple[Prepared, Pattern] | None:
    """The cache's record, and the tensor's pattern. None for a bad index in COO, which PyTorch itself reports."""
    if sparse.layout is not COO:
        return _compressed_record(sparse)
    prepared = prepared_if_valid(*index_tensors(sparse), "coo", sparse.shape)
    return None if prepared is None else (prepared, prepared.pattern)


def compressed_pattern(sparse: Tensor) -> Pattern:
    """The prepared pattern of a CSR or CSC tensor. PyTorch would read out of bounds where this raises."""
    return _compressed_record(sparse)[1]


def _compressed_record(sparse: Tensor) -> tuple[Prepared, Pattern]:
    if sparse.layout is CSR:
        prepared = prepared_in(*index_tensors(sparse), "csr", sparse.shape, "the sparse tensor's ")
        return prepared, prepared.pattern
    # A backward pass transposes a CSR tensor into a CSC one, which so finds the same record.
    prepared = prepared_in(*index_tensors(sparse), "csr", sparse.shape[::-1], "the transposed sparse tensor's ")
    return prepared, prepared.pattern.T


def view(tensor: Tensor) -> Dense:
    return view_tensor(tensor, "an operand")


def coo_tensor(indices: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A COO tensor on indices that are known to be sorted and distinct."""
    return torch.sparse_coo_tensor(indices, values, shape, device="cpu", check_invariants=False, is_coalesced=True)


def compressed_tensor(indptr: Tensor, indices: Tensor, values: Tensor, shape: Any, layout: Any = CSR) -> Tensor:
    return torch.sparse_compressed_tensor(
        indptr, indices, values, shape, layout=layout, device="cpu", check_invariants=False
    )
