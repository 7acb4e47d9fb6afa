"""Recognising another library's sparse matrix, and finding its adapter."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from sparseops._adapters import paddle
from sparseops._adapters.dense import library_of
from sparseops._adapters.registry import SPARSE_LIBRARIES, Parts, SparseLibrary
from sparseops._adapters.unknown import refuse_unknown_sparse


class ForeignMatrix(Protocol):
    """A SciPy, PyTorch or CuPy sparse matrix. They have little else in common."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class Foreign(NamedTuple):
    """Another library's sparse matrix, with its adapter."""

    library: SparseLibrary
    matrix: Any

    def is_trainable(self) -> bool:
        return self.library.carries_gradients and self.matrix.requires_grad

    def require_gradient_support(self, operands: Iterable[object], names: str, own_name: str) -> None:
        """Refuse to make a result of this kind from operands whose gradient it would lose."""
        if not self.library.carries_gradients and any(library_of(each).needs_gradient(each) for each in operands):
            raise TypeError(
                f"{names} requires a gradient, which a {type(self.matrix).__name__} like {own_name} cannot carry. "
                f"Pass sparseops.asparse({own_name})."
            )

    def parts(self, name: str, *, differentiable: bool = True, rank: int = 2) -> Parts:
        if len(self.matrix.shape) != rank:
            raise ValueError(f"{name} must be a {rank}-D sparse matrix, but it has shape {tuple(self.matrix.shape)}")
        return self.library.parts(self.matrix, name, differentiable=differentiable)


def sparse_library_of(a: object) -> SparseLibrary | None:
    """The adapter of `a`, or None unless it is another library's sparse matrix. Paddle's raise a TypeError."""
    if type(a) is not np.ndarray:
        for library in SPARSE_LIBRARIES:
            if hasattr(a, library.marker_attribute) and library.recognises(a):
                return library
        if hasattr(a, paddle.MARKER_ATTRIBUTE):
            paddle.refuse_sparse(a)
    return None


def as_foreign(a: object, name: str) -> Foreign:
    """Pair an argument that is not one of our matrices with its adapter. Raise if it is not sparse, or has none."""
    library = sparse_library_of(a)
    if library is None:
        refuse_unknown_sparse(a, name)
        raise TypeError(
            f"{name} must be a sparse matrix (of sparseops, SciPy, PyTorch or CuPy), but it is a {type(a).__name__}"
        )
    return Foreign(library, a)
