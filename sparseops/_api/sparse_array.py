"""What a matrix and a batch have in common."""

from copy import deepcopy
from typing import Any, Self

from sparseops._api.devices import parse_device
from sparseops._api.products import Factor, matmul
from sparseops._core.dtypes import DType
from sparseops._core.tracking import opaque
from sparseops._sparse.matrix import Stored
from sparseops._sparse.values import dtype_of, moved


class SparseArray(Stored):
    __array_ufunc__ = None  # Makes NumPy leave `array @ matrix` to us.

    @property
    @opaque
    def dtype(self) -> DType | None:
        """The NumPy dtype of the values; None for a pattern."""
        return None if self._values is None else dtype_of(self._operand())

    @property
    def device(self) -> str:
        """``"cpu"`` or ``"cuda:N"``."""
        return self._pattern.device

    @property
    def data(self) -> Any:
        """The values in entry order; None for a pattern. Unless they are shared, this is read-only or a copy."""
        return None if self._values is None else self._values.for_caller()

    @opaque
    def to(self, device: str) -> Self:
        """Return a copy on ``"cpu"``, ``"cuda"`` or ``"cuda:N"``; or itself, if it is already there."""
        target = parse_device(device)
        if target == self.device:
            return self
        pattern = self._pattern.resolve().moved(target)
        return self._with_parts(pattern, moved(self._operand(), self._pattern, pattern, self._items()))

    def __matmul__(self: Any, other: Factor) -> Any:
        return matmul(self, other)

    def __rmatmul__(self: Any, other: Factor) -> Any:
        return matmul(other, self)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Only shared values can change."""
        values = deepcopy(self._values, memo)
        return self if values is self._values else self._with_values(values)
