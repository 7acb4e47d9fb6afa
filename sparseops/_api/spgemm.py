"""Products of two sparse matrices, and the kind of matrix that they give."""

import sys
from numbers import Integral
from typing import Any

from sparseops._adapters.dense import export, library_of
from sparseops._adapters.numpy import NUMPY
from sparseops._adapters.registry import Library, Parts
from sparseops._adapters.sparse import as_foreign
from sparseops._adapters.torch_tracing import is_compiling
from sparseops._core.tracking import opaque
from sparseops._ops.call import call
from sparseops._ops.operation import Operation, integer, real_number
from sparseops._ops.spgemm import DENSE_SPGEMM, MASKED_SPGEMM, MATMUL_TOPK, SPGEMM
from sparseops._sparse.matrix import SparseLike, as_matrix, is_own_matrix, matrix_on, pattern_from
from sparseops._sparse.pattern import AnyPattern, Entries, Pattern
from sparseops._sparse.values import Owned, Shared, array_of, operand_library

__all__ = ["matmul_topk"]


def matmul_topk(a: SparseLike, b: SparseLike, k: int, *, threshold: float | None = None) -> Any:
    """Find the `k` largest entries in each row of ``a @ b``, without ever holding the whole product.

    Parameters
    ----------
    a, b : sparse matrices, (m, p) and (p, n)
        With real values.
    k : int
    threshold : number, optional
        Only entries above it are kept.

    Returns
    -------
    CSR matrix, (m, n)
        Of the kind that `matmul` would give. Each row has its largest entry first, except in a PyTorch tensor, whose
        rows must be sorted by column. Ties go to the lower column, and NaN counts as largest.

    Examples
    --------
    >>> a = so.CSR([0, 2, 3, 4], [0, 1, 1, 0], [1.0, 2.0, 3.0, 1.0], shape=(3, 2))
    >>> nearest = so.matmul_topk(a, a.T, 2, threshold=1.0)
    >>> nearest.indptr.tolist(), nearest.indices.tolist(), nearest.data.tolist()
    ([0, 2, 4, 4], [1, 0, 1, 0], [6.0, 5.0, 9.0, 6.0])
    """
    return _sparse_result(MATMUL_TOPK, a, b, (min(integer(k, "k"), sys.maxsize), _as_threshold(threshold)))


def _as_threshold(threshold: Any) -> float | None:
    """The threshold as a number or None. An integer stays one, so that it is compared exactly with int64 entries."""
    if threshold is None:
        return None
    if isinstance(threshold, Integral) and abs(int(threshold)) <= sys.maxsize:
        return int(threshold)
    return real_number(threshold, "threshold")


class Factors:
    """The two sparse arguments of a call. `library` is that of their values, and so of the result's.

    For two patterns it is NumPy, which leaves a result as the back end's view. On a GPU that view needs `export`.
    """

    __slots__ = ("library", "operands", "patterns")

    def __init__(self, x: object, y: object, names: tuple[str, ...]) -> None:
        left = as_matrix(x, names[0])
        right = left if y is x else as_matrix(y, names[1])  # Two sparse gradients would be slow to add.
        self.patterns, self.operands = (left._pattern, right._pattern), (left._operand(), right._operand())
        first, second = map(operand_library, self.operands)
        self.library = second if first is NUMPY else first

    def arrays(self) -> list[Any]:
        """The values that are the caller's own."""
        return [array for array in map(array_of, self.operands) if array is not None]

    def are_followed(self) -> bool:
        """Whether their library differentiates or traces the values."""
        return any(library_of(each).needs_gradient(each) or library_of(each).is_traced(each) for each in self.arrays())

    def at(self, mask: AnyPattern, library: Library | None = None) -> Any:
        """The product's values at the entries of a pattern."""
        library = library or self.library
        values = call(MASKED_SPGEMM, (*self.patterns, mask), self.operands, library=library)
        return export(values) if library is NUMPY and not is_compiling() else values


def sparse_product(x: object, y: object, out: object) -> Any:
    """`matmul` of two sparse matrices."""
    if out is None:
        return _sparse_result(SPGEMM, x, y, ())
    factors = Factors(x, y, DENSE_SPGEMM.patterns)
    return call(DENSE_SPGEMM, factors.patterns, factors.operands, out=out)


@opaque
def _sparse_result(operation: Operation, x: object, y: object, selection: tuple[Any, ...]) -> Any:
    """Run a product whose result is sparse. `selection` is empty, or holds the k and threshold of `matmul_topk`."""
    factors, names = Factors(x, y, operation.patterns), operation.patterns
    if is_own_matrix(x) or is_own_matrix(y):
        pattern, values = _compute(operation, factors, selection and (*selection, False))
        if factors.are_followed():
            return matrix_on(pattern, Shared(values))
        library = library_of(export(values)) if factors.library is NUMPY else factors.library
        return matrix_on(pattern, Owned(values, library, pattern.plans))
    foreign = as_foreign(x, names[0])
    foreign.require_gradient_support(factors.arrays(), " or ".join(names), names[0])
    pattern, values = _compute(operation, factors, selection and (*selection, foreign.library.needs_sorted_rows))
    indptr, indices = map(export, pattern.resolve().arrays)
    values = values if factors.are_followed() else export(values)
    return foreign.library.from_rows(x, Parts("csr", indptr, indices, values, pattern.shape), is_sorted=not selection)


def _compute(operation: Operation, factors: Factors, selection: tuple[Any, ...]) -> tuple[AnyPattern, Any]:
    """The result's pattern and values. Values that are differentiated or traced come from the masked product."""
    is_followed, operands = factors.are_followed(), list(factors.operands)
    if is_followed:  # Only a selection needs the values to find its pattern.
        operands = [_detached(each) if selection else None for each in operands]
    # The indices may then be traced too, and a tracer must know their dtype beforehand.
    may_be_traced = is_followed and bool(selection)
    values, indptr, indices = call(operation, factors.patterns, operands, (may_be_traced, *selection), library=NUMPY)
    shape = (factors.patterns[0].shape[0], factors.patterns[1].shape[1])
    if may_be_traced:
        pattern = pattern_from(Parts("csr", indptr, indices, None, shape))
    else:
        pattern = Pattern(Entries((indptr, indices), shape, compressed=True, kept=True))
    if is_followed:
        del values  # So that the two never add up in memory.
        return pattern, factors.at(pattern)
    return pattern, values


def _detached(operand: Any) -> Any:
    array = array_of(operand)
    return array.detach() if array is not None and library_of(array).is_trainable(array) else operand
