"""A pattern with values: the state of the public matrix classes, and how any sparse argument becomes one."""

from typing import Any, ClassVar, Self, TypeAlias

from sparseops._adapters.registry import Parts
from sparseops._adapters.sparse import ForeignMatrix, as_foreign, sparse_library_of
from sparseops._core.broadcast import Shape
from sparseops._core.tracking import TRACKERS, opaque
from sparseops._sparse.checks import checked_pattern
from sparseops._sparse.pattern import FORMATS, AnyPattern
from sparseops._sparse.values import Values, values_from

_CLASSES: dict[str, type["Sparse"]] = {}


class Stored:
    """A matrix or a batch. Nothing here reads an array, so a compiler can trace it."""

    _pattern: AnyPattern
    _values: Values | None

    def _with_parts(self, pattern: AnyPattern, values: Values | None) -> Self:
        raise NotImplementedError

    def _with_values(self, values: Values | None) -> Self:
        return self._with_parts(self._pattern, values)

    def _operand(self) -> Any:
        """The values as an operation takes them."""
        return None if self._values is None else self._values.operand()

    def _items(self) -> Shape:
        """The axes that the values have before that of the entries."""
        return ()


class Sparse(Stored):
    _format: ClassVar[str]

    def __init_subclass__(cls) -> None:
        """The first class of each format is the one that results have."""
        if hasattr(cls, "_format"):
            _CLASSES.setdefault(cls._format, cls)

    def _join(self, pattern: AnyPattern, values: Values | None) -> Self:
        self._pattern, self._values = pattern, values
        self._plans = pattern.plans if values is None else values.plans
        return self

    def _with_parts(self, pattern: AnyPattern, values: Values | None) -> Self:
        return object.__new__(type(self))._join(pattern, values)


SparseLike: TypeAlias = Sparse | ForeignMatrix


def matrix_on(pattern: AnyPattern, values: Values | None) -> Any:
    """A CSR, CSC or COO matrix, as the pattern is stored."""
    return object.__new__(_CLASSES[FORMATS[pattern.compressed_axis]])._join(pattern, values)


def pattern_from(parts: Parts, prefix: str = "", *, kept: bool = True) -> AnyPattern:
    """As `checked_pattern`, unless the indices are being traced."""
    for tracker in TRACKERS:
        if (traced := tracker.trace_pattern(parts, prefix)) is not None:
            return traced
    return _checked_pattern(parts, prefix, kept=kept)


_checked_pattern = opaque(checked_pattern)


def is_sparse(a: object) -> bool:
    """Whether it is one of our matrices or another library's."""
    return isinstance(a, Sparse) or sparse_library_of(a) is not None


def as_matrix(a: object, name: str) -> Sparse:
    """A sparse argument. Another library's is checked, and its arrays are used in place for one call."""
    return a if isinstance(a, Sparse) else _borrow(a, name, True)


def as_pattern(a: object, name: str) -> AnyPattern:
    """A sparse argument whose values are ignored."""
    return (a if isinstance(a, Sparse) else _borrow(a, name, False))._pattern


def as_kept_pattern(a: object, name: str) -> AnyPattern:
    """`as_pattern`, for a result to hold."""
    return a._pattern if isinstance(a, Sparse) else _copy_pattern(a, name)


@opaque
def _copy_pattern(a: object, name: str) -> AnyPattern:
    return _borrow(a, name, False)._pattern.resolve().kept()


@opaque
def _borrow(a: object, name: str, differentiable: bool) -> Sparse:
    return borrow(as_foreign(a, name).parts(name, differentiable=differentiable), name)


def borrow(parts: Parts, name: str) -> Sparse:
    """The matrix on those arrays of the argument called `name`."""
    pattern = pattern_from(parts, f"{name}.", kept=False)
    return object.__new__(Sparse)._join(pattern, values_from(parts.data, pattern, copy=False, name=f"{name}.data"))
