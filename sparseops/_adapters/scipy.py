"""The sparse matrices of SciPy, and those of CuPy, which has the same classes."""

import sys
from copy import copy
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from sparseops._adapters.registry import SPARSE_LIBRARIES, Parts, SparseLibrary
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import FLOAT32, HALVES, DType, name_of, native


class _SciPy(SparseLibrary):
    # The marker keeps dense arrays from `recognises`: once torch.compile has seen a module missing from
    # sys.modules, it compiles again after any import.
    _module, marker_attribute = "scipy.sparse", "tocoo"

    def _require_storable(self, dtype: DType, name: str) -> None:
        if name_of(dtype) in HALVES:
            raise _unstorable(dtype, name)

    def recognises(self, a: object) -> bool:
        module = sys.modules.get(self._module)
        return module is not None and module.issparse(a)

    def parts(self, a: Any, name: str, *, differentiable: bool) -> Parts:
        if a.format in ("csr", "csc"):
            return Parts(a.format, a.indptr, a.indices, a.data, a.shape)
        if a.format != "coo":
            a, dtype = convertible(a, name).tocoo(), native(a.dtype)
            return Parts("coo", a.row, a.col, a.data.astype(dtype, copy=False), a.shape)
        return Parts("coo", np.stack(a.coords[:2]) if len(a.shape) == 3 else a.row, a.col, a.data, a.shape)

    def keeps_parts(self, a: Any) -> bool:
        return a.format in ("csr", "csc", "coo")

    def like(self, a: Any, parts: Any, data: Any) -> Any:
        self._require_storable(data.dtype, "mask")
        if a.format == "dia":  # CuPy converts nothing to it.
            order, diagonals = a.offsets.argsort(), np.zeros_like(a.data, data.dtype)
            diagonals[order[a.offsets[order].searchsorted(parts.second - parts.first)], parts.second] = data
            return type(a)((diagonals, a.offsets.copy()), shape=a.shape)
        first, second = parts.first.copy(), parts.second.copy()
        if a.format in ("csr", "csc"):
            return type(a)((data, second, first), shape=a.shape)
        if a.format == "bsr":  # Its entries came block by block. A conversion back would sort and merge the blocks.
            blocks = data.reshape(-1, *a.blocksize)
            return type(a)((blocks, a.indices.copy(), a.indptr.copy()), shape=a.shape)
        coo = type(a if a.format == "coo" else type(a)((1, 1)).tocoo())((data, (first, second)), shape=a.shape)
        return coo.asformat(a.format)

    def from_rows(self, a: Any, rows: Any, *, is_sorted: bool) -> Any:
        module = sys.modules[self._module]
        self._require_storable(rows.data.dtype, "matrix")
        # The constructor would copy arrays that are views.
        matrix = (module.csr_matrix if module.isspmatrix(a) else module.csr_array)(rows.shape)
        matrix.indptr, matrix.indices, matrix.data = rows.first, rows.second, rows.data
        if is_sorted:
            matrix.has_canonical_format = True
        return matrix


class _CuPy(_SciPy):
    """CuPy's sparse matrices. They hold no integers, and make new arrays on the current device, not on their own."""

    _module = "cupyx.scipy.sparse"

    def _require_storable(self, dtype: DType, name: str) -> None:
        if dtype.kind in "iu" or name_of(dtype) in HALVES:
            raise _unstorable(dtype, name)

    def parts(self, a: Any, name: str, *, differentiable: bool) -> Parts:
        if a.format == "dia" and (a.dtype.kind in "iu" or name_of(a.dtype) in HALVES):
            raise TypeError(f"{name} has {a.dtype} diagonals, which CuPy cannot convert. Pass {name}.astype(float).")
        with a.data.device:
            return super().parts(a, name, differentiable=differentiable)

    def like(self, a: Any, parts: Any, data: Any) -> Any:
        with a.data.device:
            return super().like(a, parts, data)


def _unstorable(dtype: DType, name: str) -> TypeError:
    return TypeError(f"the {name}'s library cannot hold {dtype} values. Pass sparseops.asparse({name}).")


def convertible(a: Any, name: str) -> Any:
    """A DIA, BSR, LIL or DOK matrix, checked and in a dtype that SciPy can convert.

    SciPy's conversions refuse some dtypes, and crash on wrong lengths.
    """
    if a.format in ("dia", "bsr") and (dtype := _storable_dtype(a.dtype)) != a.dtype:
        a = copy(a)
        a.data = a.data.astype(dtype)
    if a.format == "bsr":
        try:
            type(a)((a.data, a.indices, a.indptr), shape=a.shape).check_format(full_check=True)
        except ValueError as error:
            raise ValueError(f"{name} is not a valid BSR matrix: {error}") from error
    elif a.format == "dia" and (a.data.ndim != 2 or a.offsets.shape != a.data.shape[:1]):
        raise ValueError(f"{name}.offsets has shape {a.offsets.shape}, but {name}.data has shape {a.data.shape}")
    elif a.format == "lil" and (len(a.rows) != a.shape[0] or list(map(len, a.rows)) != list(map(len, a.data))):
        raise ValueError(f"{name}.rows and {name}.data must hold lists of equal length, one for each row")
    return a


def _storable_dtype(dtype: DType) -> DType:
    """The dtype in which SciPy can store these values exactly: float32 for half precision, which it lacks."""
    return FLOAT32 if name_of(dtype) in HALVES else native(dtype)


@lru_cache(16)
def compressed_axis(kind: type) -> int | None:
    """0 for SciPy's CSR classes, 1 for its CSC classes, and otherwise None."""
    axes = {"csr_array": 0, "csr_matrix": 0, "csc_array": 1, "csc_matrix": 1}
    return axes.get(kind.__name__) if kind.__module__.startswith("scipy.sparse.") else None


@lru_cache(16)
def structured_format(kind: type) -> str | None:
    """The format of SciPy's DIA and BSR classes, and otherwise None."""
    formats = {"dia_array": "dia", "dia_matrix": "dia", "bsr_array": "bsr", "bsr_matrix": "bsr"}
    return formats.get(kind.__name__) if kind.__module__.startswith("scipy.sparse.") else None


def to_scipy(format: str, first: HostArray, second: HostArray, data: HostArray | None, shape: tuple[int, int]) -> Any:
    """A SciPy sparse array on copies of those arrays."""
    data = np.ones(second.size) if data is None else data.astype(_storable_dtype(data.dtype))
    first, second = first.copy(), second.copy()
    arrays = (data, (first, second)) if format == "coo" else (data, second, first)
    return getattr(import_module("scipy.sparse"), f"{format}_array")(arrays, shape=shape)


SPARSE_LIBRARIES.extend([_SciPy(), _CuPy()])
