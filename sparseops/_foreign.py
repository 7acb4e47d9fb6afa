"""The sparse matrices of SciPy, CuPy and PyTorch: taking one apart, and making one like it."""

import sys
from typing import Any, NamedTuple

import numpy as np

from sparseops._backend import Dense
from sparseops._dtypes import FLOAT32, name_of, native
from sparseops._libraries import Array, is_tensor, library_of


class Parts(NamedTuple):
    """A matrix as the constructors take it, unchecked."""

    format: str  # csr, csc or coo
    first: Array
    second: Array
    data: Array | None
    shape: Any


def is_foreign(a: object) -> bool:
    """Whether it is a sparse matrix of a library that the caller has imported."""
    if type(a) is np.ndarray:
        return False
    if is_tensor(a):
        return a.layout != sys.modules["torch"].strided
    modules = (sys.modules.get(name) for name in ("scipy.sparse", "cupyx.scipy.sparse"))
    return any(module is not None and module.issparse(a) for module in modules)


def parts_of(a: Any, name: str) -> Parts:
    """The matrix's own arrays; formats other than CSR, CSC and COO go through COO."""
    if len(a.shape) != 2:
        raise ValueError(f"{name} must be a 2-D sparse matrix, but it has shape {tuple(a.shape)}")
    if is_tensor(a):
        return _tensor_parts(a, name)
    if a.format in ("csr", "csc"):
        return Parts(a.format, a.indptr, a.indices, a.data, a.shape)
    if a.format != "coo":
        _check_convertible(a, name)
        a = a.tocoo()
    return Parts("coo", a.row, a.col, a.data, a.shape)


def _tensor_parts(a: Any, name: str) -> Parts:
    torch, shape = sys.modules["torch"], tuple(a.shape)
    if a.dense_dim():
        raise ValueError(f"{name} must be sparse along both axes, but it has {a.dense_dim()} dense")
    if a.layout == torch.sparse_csr:
        return Parts("csr", a.crow_indices(), a.col_indices(), _compressed_values(a), shape)
    if a.layout == torch.sparse_csc:
        return Parts("csc", a.ccol_indices(), a.row_indices(), _compressed_values(a), shape)
    if a.layout != torch.sparse_coo:
        raise TypeError(f"{name} must have the layout sparse_csr, sparse_csc or sparse_coo, but it has {a.layout}")
    row, col = a._indices()
    return Parts("coo", row, col, a.values() if a.is_coalesced() else a._values(), shape)


def _compressed_values(a: Any) -> Array:
    values = a.values()
    if values.grad_fn is not None:
        values.register_hook(refuse_second_order)
    return values


def refuse_second_order(grad: Array) -> None:
    """For a backward pass through a sparse tensor, whose own derivative PyTorch would drop without a word."""
    if sys.modules["torch"].is_grad_enabled():
        raise NotImplementedError(
            "create_graph=True is not supported through PyTorch's sparse tensors. Use matrix.with_data(values)."
        )


def _check_convertible(a: Any, name: str) -> None:
    """SciPy's conversions trust the lengths of their input, and crash on wrong ones."""
    if a.format == "bsr":
        try:
            type(a)((a.data, a.indices, a.indptr), shape=a.shape).check_format(full_check=True)
        except ValueError as error:
            raise ValueError(f"{name} is not a valid BSR matrix: {error}") from error
    elif a.format == "dia" and (a.data.ndim != 2 or a.offsets.shape != a.data.shape[:1]):
        raise ValueError(f"{name}.offsets has shape {a.offsets.shape}, but {name}.data has shape {a.data.shape}")
    elif a.format == "lil" and (len(a.rows) != a.shape[0] or list(map(len, a.rows)) != list(map(len, a.data))):
        raise ValueError(f"{name}.rows and {name}.data must hold lists of equal length, one for each row")


def scipy_values(dense: Dense) -> Dense:
    """SciPy has no half precision; float32 holds those values exactly."""
    return dense.astype(FLOAT32 if name_of(dense.dtype) in ("float16", "bfloat16") else native(dense.dtype))


def like(a: Any, parts: Parts, values: Dense) -> Any:
    """A matrix of the kind and format of `a`, whose parts those are, with other values and its own indices."""
    if is_tensor(a):
        return tensor_like(a, parts, library_of(parts.first).wrap(values))
    if name_of(values.dtype) in ("float16", "bfloat16"):
        raise TypeError(f"the mask's library cannot hold {values.dtype} values. Pass sparseops.asparse(mask).")
    data, first, second = library_of(parts.first).wrap(values), parts.first.copy(), parts.second.copy()
    if a.format in ("csr", "csc"):
        return type(a)((data, second, first), shape=a.shape)
    if a.format == "bsr":  # Its entries came block by block. A conversion back would sort and merge the blocks.
        blocks = data.reshape(-1, *a.blocksize)
        return type(a)((blocks, a.indices.copy(), a.indptr.copy()), shape=a.shape)
    coo = type(a if a.format == "coo" else type(a)((1, 1)).tocoo())((data, (first, second)), shape=a.shape)
    return coo.asformat(a.format)


def tensor_like(a: Any, parts: Parts, values: Array) -> Any:
    """`like`, for a sparse tensor and values that are a tensor."""
    torch = sys.modules["torch"]
    if parts.format == "coo":
        indices = torch.stack((parts.first, parts.second))
        return torch.sparse_coo_tensor(indices, values, a.shape, check_invariants=False, is_coalesced=a.is_coalesced())
    first, second = parts.first.clone(), parts.second.clone()
    return torch.sparse_compressed_tensor(first, second, values, a.shape, layout=a.layout, check_invariants=False)
