"""What a matrix and a batch have in common: a pattern with values."""

from copy import deepcopy
from typing import Any, ClassVar, Self

from sparseops._backends.dispatch import parse_device
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import DType
from sparseops._core.tracking import opaque
from sparseops._sparse.pattern import AnyPattern
from sparseops._sparse.values import Values, dtype_of, moved

# The public class that a result of each format has: "csr", "csc", "coo" and "batch".
CLASSES: dict[str, type["SparseArray"]] = {}
# Every class of matrix, for a test that is quicker than a call. It is a dict for torch.compile's sake, like `PLAIN`.
MATRIX_CLASSES: dict[type, None] = {}


class SparseArray:
    """The base of `Matrix` and `Batch`, through which lower layers handle both. A compiler can trace its methods."""

    __array_ufunc__ = None  # Makes NumPy leave `array @ matrix` to us.

    _format: ClassVar[str]
    _pattern: AnyPattern
    _values: Values | None
    # A batch's items either share the pattern, with a row of values each, or are the blocks of its diagonal.
    _count: int = 1
    _shares_pattern: bool = False

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "_format"):
            CLASSES.setdefault(cls._format, cls)
            if cls._format != "batch":
                MATRIX_CLASSES[cls] = None

    def _join(self, pattern: AnyPattern, values: Values | None) -> Self:
        self._pattern, self._values = pattern, values
        return self

    def _with_parts(self, pattern: AnyPattern, values: Values | None) -> Self:
        return object.__new__(type(self))._join(pattern, values)

    def _with_values(self, values: Values | None) -> Self:
        return self._with_parts(self._pattern, values)

    def _operand(self) -> Any:
        """The values as an operation takes them."""
        return None if self._values is None else self._values.operand()

    def _items(self) -> Shape:
        """The leading axes of the values: (count,) if a batch's items share their pattern, and otherwise none."""
        return value_items(self._count, self._shares_pattern)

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

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy shared values. Nothing else can change, so a matrix without them is its own copy."""
        values = deepcopy(self._values, memo)
        return self if values is self._values else self._with_values(values)


def value_items(count: int, shares_pattern: bool, *other_options: object) -> Shape:
    """The leading axes of a batch's values, from the options of its operation. See `SparseArray._items`."""
    return (count,) if shares_pattern else ()
