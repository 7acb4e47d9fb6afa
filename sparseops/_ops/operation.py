"""The record of an operation, from which its calls, its operators and their gradients are all made."""

import operator
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, Protocol

from sparseops._core.arrays import Described
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import NUMBERS, DType, name_of
from sparseops._core.record import Record
from sparseops._ops.gradients.rule import Gradient
from sparseops._sparse.pattern import AnyPattern

# In a result's shape, a size that only running the operation can tell. All those of one call are equal.
COUNTED: Any = None
# Operands whose dtype has no bearing on the result's.
_NOT_VALUES = ("index", "indptr", "argmax", "attn_mask", "seed")


class Result(NamedTuple):
    shape: Shape
    dtype: DType


class DescribedMatrix(Protocol):
    """All that an operation's checks may read of a matrix."""

    @property
    def pattern(self) -> AnyPattern: ...
    @property
    def values(self) -> Described | None: ...


class Operation(Record):
    """All that is known of one operation. Making one registers it in `OPERATIONS`.

    A call has patterns, operands and options. The first `matrices` operands are the values of as many patterns.
    `infer` and `run` are given those matrices, the other patterns, the other operands and the options, in that order.
    """

    name: str
    # Checks the arguments, and gives a Result or `results` of them. It reads no memory, and must not hash or cache
    # sizes, which a tracer replaces with symbols.
    infer: Callable[..., Any]
    # Takes a `Job` first, and returns a view or `results` of them. See also `runs_if_empty`.
    run: Callable[..., Any]
    patterns: tuple[str, ...] = ()  # The arguments' names, as error messages give them.
    operands: tuple[str, ...] = ()  # Without the matrices' values.
    # For each name, a type (bool, int, float or complex, perhaps `| None`) or a tuple of the allowed strings.
    options: Mapping[str, Any] = {}
    matrices: int = 0
    # From the options to the axes that a matrix's values have before that of the entries, if they may have any.
    value_items: Callable[..., Shape] | None = None
    optional: tuple[str, ...] = ()  # The operands that may be None.
    results: int = 1
    dtypes: tuple[str, ...] = NUMBERS  # Of the first result.
    # `run` is skipped if there is one result and it is empty, unless this is set so that it can check an index.
    runs_if_empty: bool = False
    gradient: Gradient | None = None
    autocast: bool = False  # Whether mixed-precision training narrows the operands, as it does a dense product's.
    takes_scalars: bool = False  # Whether Python scalars stay as they are, and NumPy's go with any device.

    def __post_init__(self) -> None:
        OPERATIONS[self.name] = self

    def results_for(self, arguments: Sequence[object]) -> Sequence[Result]:
        """Check the arguments, and return each result's shape and dtype."""
        inferred = self.infer(*arguments)
        results: Sequence[Result] = (inferred,) if self.results == 1 else inferred
        if name_of(results[0].dtype) not in self.dtypes:
            *others, last = [name for name in self.operands if name not in _NOT_VALUES] or self.patterns
            names = f"{', '.join(others)} and {last}" if others else last
            raise TypeError(f"{self.name} needs {names} to be {', '.join(self.dtypes)}, but got {results[0].dtype}")
        return results


OPERATIONS: dict[str, Operation] = {}


def choice(value: object, name: str, allowed: tuple[str, ...]) -> str:
    """The string of `allowed` that `value` equals.

    Kernels and operators take no subclass, such as NumPy's or an enum.
    """
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, but it is {value!r}")
    return allowed[allowed.index(value)]


def integer(value: Any, name: str) -> int:
    """An option as an int. It may be anything that can serve as an index."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, but it is a {type(value).__name__}") from None


def real_number(value: object, name: str) -> float:
    """An option as the float that kernels and operators take."""
    if type(value) is not float and not isinstance(value, Real):
        raise TypeError(f"{name} must be a real number, but it is a {type(value).__name__}")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} must fit a float64, but it is larger") from None
