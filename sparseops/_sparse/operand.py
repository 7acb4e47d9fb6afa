"""A pattern with a view of its values, for the length of a call."""

from typing import Any

from sparseops._backends.interface import Plans
from sparseops._backends.layout import contiguous, take
from sparseops._core.arrays import Dense
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import DType
from sparseops._sparse.pattern import Pattern
from sparseops._sparse.values import Owned, Shared, read


class Operand:
    """A matrix as kernels take it. It implements `SparseOperand`, which describes its fields."""

    __slots__ = ("is_constant", "pattern", "plans", "values")

    def __init__(self, pattern: Pattern, values: Dense | None, plans: Plans | None, is_constant: bool) -> None:
        self.pattern, self.values, self.plans, self.is_constant = pattern, values, plans, is_constant

    @property
    def T(self) -> "Operand":
        return Operand(self.pattern.T, self.values, self.plans, self.is_constant)

    def on(self, pattern: Pattern) -> "Operand":
        """The same values on a pattern that has these entries in this order, under other ids."""
        return self if pattern is self.pattern else Operand(pattern, self.values, None, False)

    def values_as(self, dtype: DType, order: Dense | None = None) -> Dense | None:
        if self.values is None:
            return None
        dense = contiguous(self.values, dtype)
        return dense if order is None else take(dense, order)


def sparse_operand(pattern: Pattern, values: Any, items: Shape = ()) -> Operand:
    """Pair a pattern with a view of `values`: None, an array, or a result of `Values.operand()`.

    The values have the axes `items`, and then one for the entries.
    """
    if values is None:
        return Operand(pattern, None, pattern.plans, pattern.plans is not None)
    plans = values.plans if pattern.plans is not None and isinstance(values, (Owned, Shared)) else None
    return Operand(pattern, read(values, pattern, items), plans, plans is not None and isinstance(values, Owned))
