"""Elementwise functions of two broadcast operands."""

from operator import index
from typing import Any

import numpy as np

from sparseops._adapters.dense import PLAIN
from sparseops._backends.dispatch import HOST
from sparseops._core.arrays import ArrayLike
from sparseops._ops.call import call
from sparseops._ops.elementwise import ELEMENTWISE

__all__ = [
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "floor_divide",
    "maximum",
    "minimum",
    "pow",
    "remainder",
]

_replay = HOST.fast_path.replay


def maximum(x: ArrayLike, y: ArrayLike, *, axis: int = -1, out: ArrayLike | None = None) -> Any:
    """The larger of each pair of elements.

    Parameters
    ----------
    x, y : array or scalar
        Bool, integers or floats.
    axis : int, default -1
        Where the operand of lower rank lines up with the other; -1 is NumPy's broadcasting.
    out : array, optional
        Receives the result. It must have the result's shape and dtype, and may overlap an operand.

    Returns
    -------
    array
        NaN where either is NaN, and `y` on a tie such as 0.0 with -0.0.

    Examples
    --------
    >>> so.maximum([[1, 5, 2], [7, 0, 9]], [3, 8], axis=0)
    array([[3, 5, 3],
           [8, 8, 9]])
    """
    return _apply("maximum", x, y, axis, out)


def minimum(x: ArrayLike, y: ArrayLike, *, axis: int = -1, out: ArrayLike | None = None) -> Any:
    """The smaller of each pair of elements.

    Parameters
    ----------
    x, y : array or scalar
        Bool, integers or floats.
    axis : int, default -1
        Where the operand of lower rank lines up with the other; -1 is NumPy's broadcasting.
    out : array, optional
        Receives the result. It must have the result's shape and dtype, and may overlap an operand.

    Returns
    -------
    array
        NaN where either is NaN, and `y` on a tie such as 0.0 with -0.0.

    Examples
    --------
    >>> so.minimum([1.0, np.nan, 4.0], 2)
    array([ 1., nan,  2.])
    """
    return _apply("minimum", x, y, axis, out)


def remainder(x: ArrayLike, y: ArrayLike, *, axis: int = -1, out: ArrayLike | None = None) -> Any:
    """The remainder of `floor_divide`, as Python's ``x % y``.

    Parameters
    ----------
    x, y : array or scalar
        Integers, floats or complex numbers.
    axis : int, default -1
        Where the operand of lower rank lines up with the other; -1 is NumPy's broadcasting.
    out : array, optional
        Receives the result. It must have the result's shape and dtype, and may overlap an operand.

    Returns
    -------
    array
        It has the sign of `y`. Floats have NumPy's bits, and a zero divisor gives NaN. Complex numbers give
        ``x - y * round(x / y)``, with each part rounded half away from zero.

    Raises
    ------
    ZeroDivisionError
        If the result is an integer and `y` holds a zero.

    Examples
    --------
    >>> so.remainder([7, -7], 3)
    array([1, 2])
    >>> so.remainder([5 + 3j], 2)
    array([-1.-1.j])
    """
    return _apply("remainder", x, y, axis, out)


def floor_divide(x: ArrayLike, y: ArrayLike, *, axis: int = -1, out: ArrayLike | None = None) -> Any:
    """The quotient rounded down, as Python's ``x // y``.

    Parameters
    ----------
    x, y : array or scalar
        Integers or floats.
    axis : int, default -1
        Where the operand of lower rank lines up with the other; -1 is NumPy's broadcasting.
    out : array, optional
        Receives the result. It must have the result's shape and dtype, and may overlap an operand.

    Returns
    -------
    array
        The least integer divided by -1 wraps to itself. Floats have NumPy's bits, and a zero divisor gives
        infinity or NaN without a warning.

    Raises
    ------
    ZeroDivisionError
        If the result is an integer and `y` holds a zero.

    Examples
    --------
    >>> so.floor_divide([7, -7], 2)
    array([ 3, -4])
    >>> so.floor_divide([1.0], 0.1)
    array([9.])
    """
    return _apply("floor_divide", x, y, axis, out)


def pow(x: ArrayLike, y: ArrayLike, *, axis: int = -1, out: ArrayLike | None = None) -> Any:
    """`x` raised to the power `y`.

    Parameters
    ----------
    x, y : array or scalar
        Integers, floats or complex numbers.
    axis : int, default -1
        Where the operand of lower rank lines up with the other; -1 is NumPy's broadcasting.
    out : array, optional
        Receives the result. It must have the result's shape and dtype, and may overlap an operand.

    Returns
    -------
    array
        Integers are exact and wrap on overflow; a negative exponent gives 0 unless the base is 1 or -1. Floats are
        within 1 ULP, with C99's special cases. Complex numbers give the principal value.

    Examples
    --------
    >>> so.pow(3, [2, 35, -1])
    array([                9, 50031545098999707,                 0])
    >>> so.pow([4.0, 9.0], 0.5)
    array([2., 3.])
    """
    return _apply("pow", x, y, axis, out)


def bitwise_and(x: ArrayLike, y: ArrayLike, *, axis: int = -1, out: ArrayLike | None = None) -> Any:
    """The bitwise AND of each pair of elements.

    Parameters
    ----------
    x, y : array or scalar
        Bool or integers.
    axis : int, default -1
        Where the operand of lower rank lines up with the other; -1 is NumPy's broadcasting.
    out : array, optional
        Receives the result. It must have the result's shape and dtype, and may overlap an operand.

    Returns
    -------
    array
        For bool, the logical AND.

    Examples
    --------
    >>> so.bitwise_and([12, 15], 10)
    array([ 8, 10])
    >>> so.bitwise_and([True, False], True)
    array([ True, False])
    """
    return _apply("bitwise_and", x, y, axis, out)


def bitwise_or(x: ArrayLike, y: ArrayLike, *, axis: int = -1, out: ArrayLike | None = None) -> Any:
    """The bitwise OR of each pair of elements.

    Parameters
    ----------
    x, y : array or scalar
        Bool or integers.
    axis : int, default -1
        Where the operand of lower rank lines up with the other; -1 is NumPy's broadcasting.
    out : array, optional
        Receives the result. It must have the result's shape and dtype, and may overlap an operand.

    Returns
    -------
    array
        For bool, the logical OR.

    Examples
    --------
    >>> so.bitwise_or([12, 15], 10)
    array([14, 15])
    >>> so.bitwise_or([True, False], True)
    array([ True,  True])
    """
    return _apply("bitwise_or", x, y, axis, out)


def bitwise_xor(x: ArrayLike, y: ArrayLike, *, axis: int = -1, out: ArrayLike | None = None) -> Any:
    """The bitwise exclusive OR of each pair of elements.

    Parameters
    ----------
    x, y : array or scalar
        Bool or integers.
    axis : int, default -1
        Where the operand of lower rank lines up with the other; -1 is NumPy's broadcasting.
    out : array, optional
        Receives the result. It must have the result's shape and dtype, and may overlap an operand.

    Returns
    -------
    array
        For bool, the logical exclusive OR.

    Examples
    --------
    >>> so.bitwise_xor([12, 15], 10)
    array([6, 5])
    >>> so.bitwise_xor([True, False], True)
    array([False,  True])
    """
    return _apply("bitwise_xor", x, y, axis, out)


def bitwise_not(x: ArrayLike, *, out: ArrayLike | None = None) -> Any:
    """Invert the bits of each element.

    Parameters
    ----------
    x : array or scalar
        Bool or integers.
    out : array, optional
        Receives the result. It must have the shape and dtype of `x`, and may overlap it.

    Returns
    -------
    array
        For bool, the logical NOT.

    Examples
    --------
    >>> so.bitwise_not(np.array([0, 5], np.uint8))
    array([255, 250], dtype=uint8)
    """
    return _apply("bitwise_not", x, False, -1, out)  # False promotes to any dtype, and the kernel ignores it.


def bitwise_left_shift(
    x: ArrayLike, y: ArrayLike, is_arithmetic: bool = True, *, axis: int = -1, out: ArrayLike | None = None
) -> Any:
    """Shift the bits of `x` left by `y` places.

    Parameters
    ----------
    x, y : array or scalar
        Integers.
    is_arithmetic : bool, default True
        Both modes give the same result.
    axis : int, default -1
        Where the operand of lower rank lines up with the other; -1 is NumPy's broadcasting.
    out : array, optional
        Receives the result. It must have the result's shape and dtype, and may overlap an operand.

    Returns
    -------
    array
        A count below 0, or of the bit width or more, gives 0.

    Examples
    --------
    >>> so.bitwise_left_shift(np.int8(3), np.array([1, 6, 8, -1], np.int8))
    array([  6, -64,   0,   0], dtype=int8)
    """
    _require_mode(is_arithmetic)
    return _apply("bitwise_left_shift", x, y, axis, out)


def bitwise_right_shift(
    x: ArrayLike, y: ArrayLike, is_arithmetic: bool = True, *, axis: int = -1, out: ArrayLike | None = None
) -> Any:
    """Shift the bits of `x` right by `y` places.

    Parameters
    ----------
    x, y : array or scalar
        Integers.
    is_arithmetic : bool, default True
        Whether the vacated places copy the sign bit. Otherwise they are zeros.
    axis : int, default -1
        Where the operand of lower rank lines up with the other; -1 is NumPy's broadcasting.
    out : array, optional
        Receives the result. It must have the result's shape and dtype, and may overlap an operand.

    Returns
    -------
    array
        A count below 0, or of the bit width or more, gives 0, or -1 for an arithmetic shift of a negative number.

    Examples
    --------
    >>> x = np.array([-8, 8], np.int8)
    >>> so.bitwise_right_shift(x, 1)
    array([-4,  4], dtype=int8)
    >>> so.bitwise_right_shift(x, 1, is_arithmetic=False)
    array([124,   4], dtype=int8)
    """
    _require_mode(is_arithmetic)
    return _apply("bitwise_right_shift" if is_arithmetic else "logical_right_shift", x, y, axis, out)


def _apply(name: str, x: object, y: object, axis: int, out: object) -> Any:
    is_plain = type(x) in PLAIN and type(y) in PLAIN and type(out) in PLAIN
    if is_plain and (result := _replay(ELEMENTWISE[name], (), (x, y), (axis,), out, None)) is not None:
        return result
    try:
        axis = index(axis)
    except TypeError:
        raise TypeError(f"axis must be an integer, but it is a {type(axis).__name__}") from None
    return call(ELEMENTWISE[name], (), (x, y), (axis,), out)


def _require_mode(is_arithmetic: object) -> None:
    """Raise unless `is_arithmetic` is a bool. NumPy takes `out` in its position, which must not pass for one."""
    if is_arithmetic is not True and not isinstance(is_arithmetic, (int, np.bool)):
        raise TypeError(f"is_arithmetic must be a bool, but it is a {type(is_arithmetic).__name__}")
