"""The steps that all elementwise functions share: promotion, checks, planning and the call of the back end."""

from functools import lru_cache
from operator import index
from typing import NamedTuple

import numpy as np

from sparseops._arrays import as_dense, as_output, require_device, wrap_like
from sparseops._backend import Dense, Elementwise
from sparseops._backends.cpu.elementwise import remember, repeat
from sparseops._broadcast import (
    Shape,
    align,
    broadcast_shape,
    contiguous_strides,
    loop_order,
    merge_loops,
    stretched_strides,
)
from sparseops._dispatch import ELEMENTWISE, backend
from sparseops._dtypes import DType, name_of, native, promote
from sparseops._libraries import Array

_PYTHON_SCALARS = (bool, int, float, complex)
# Plans are small, and making one takes as long as ten calls on short arrays.
_KEPT_PLANS = 1024


class ScalarRangeError(OverflowError, ValueError):
    """A Python scalar does not fit the array's dtype: a wrong value, which NumPy calls an overflow."""


class _Layout(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: DType


class _Plan(NamedTuple):
    call: Elementwise
    stored_shape: Shape  # A new result is allocated with this shape, ...
    axes: Shape | None  # ... and then transposed, so that it lies in memory as its operands do.


def apply(operation: str, x: Array, y: Array, axis: int, out: Array | None) -> Array:
    """x op y. Plain NumPy arguments laid out as in an earlier call skip straight to the kernel."""
    result = repeat(operation, x, y, axis, out)
    return _check_and_apply(operation, x, y, axis, out) if result is None else result


def _check_and_apply(operation: str, x: Array, y: Array, axis: int, out: Array | None) -> Array:
    left, right, dtype = _operands(operation, x, y)
    arrays = [dense for dense, given in ((left, x), (right, y)) if not _is_scalar(given)]
    if len(arrays) == 2:
        require_device(right, "y", left.device, "x")
    like = arrays[0] if arrays else left
    axis = _as_axis(axis)
    shape = _result_shape(left.shape, right.shape, axis)
    target = None if out is None else as_output(out, shape, dtype, like.device)
    device = backend(like.device)
    if 0 in shape:
        return wrap_like(device.empty(shape, dtype, like), x, y) if out is None else out

    direct = target is not None and all(_can_share(dense, target) for dense in arrays)
    plan = _plan(operation, _layout(left), _layout(right), axis, _layout(target) if direct else dtype)
    result: Dense = target if direct else device.empty(plan.stored_shape, dtype, like)
    if plan.axes:
        result = result.transpose(plan.axes)
    if device.elementwise(plan.call, left, right, result, direct):
        raise ZeroDivisionError(f"y must not hold a zero in an integer {operation}, but it does")
    if target is None or direct:
        remember(operation, x, y, axis, out, *plan)
    else:
        device.copy(result, target)
    return wrap_like(result, x, y) if out is None else out


def _is_scalar(argument: Array) -> bool:
    """Scalars have no device, so they go with an array on any."""
    return isinstance(argument, (*_PYTHON_SCALARS, np.generic))


def _operands(operation: str, x: Array, y: Array) -> tuple[Dense, Dense, DType]:
    """Views of both arguments, and the dtype of the result, which a Python scalar is given."""
    left = type(x) if type(x) in _PYTHON_SCALARS else as_dense(x, "x")
    right = type(y) if type(y) in _PYTHON_SCALARS else as_dense(y, "y")
    dtype = _result_dtype(operation, *(each if isinstance(each, type) else each.dtype for each in (left, right)))
    return (
        _as_scalar(x, "x", dtype) if isinstance(left, type) else left,
        _as_scalar(y, "y", dtype) if isinstance(right, type) else right,
        dtype,
    )


@lru_cache(None, typed=True)  # Typed, because a dtype compares equal to its Python type.
def _result_dtype(operation: str, x: DType | type, y: DType | type) -> DType:
    if isinstance(x, type) == isinstance(y, type):
        dtype = promote(np.dtype(x), np.dtype(y))
    else:
        dtype = _with_scalar(native(np.dtype(y)), x) if isinstance(x, type) else _with_scalar(native(x), y)
    if name_of(dtype) not in ELEMENTWISE[operation]:
        left, right = (f"a Python {each.__name__}" if isinstance(each, type) else str(each) for each in (x, y))
        came = f"x is {left}" if operation == "bitwise_not" else f"x is {left} and y is {right}, which give {dtype}"
        raise TypeError(f"{_public_name(operation)} works on {', '.join(ELEMENTWISE[operation])}, but {came}")
    return dtype


def _public_name(operation: str) -> str:
    return "bitwise_right_shift" if operation == "logical_right_shift" else operation


def _with_scalar(dtype: DType, scalar: DType | type) -> DType:
    """NumPy's rule: a Python scalar changes the dtype only if it is of a higher kind."""
    if name_of(dtype) == "bfloat16":
        return np.dtype(np.complex64) if scalar is complex else dtype
    return np.result_type(dtype, np.zeros((), scalar).item())


def _as_scalar(value: complex, name: str, dtype: DType) -> Dense:
    try:
        return np.array(float(value.real) if name_of(dtype) == "bfloat16" else value, dtype)
    except OverflowError:
        shown = value if abs(value) < 2**128 else "a huge integer"
        raise ScalarRangeError(f"{name} must fit {dtype}, as Python scalars adopt it, but it is {shown}") from None


def _as_axis(axis: int) -> int:
    try:
        return index(axis)
    except TypeError:
        raise TypeError(f"axis must be an integer, but it is a {type(axis).__name__}") from None


@lru_cache(_KEPT_PLANS)
def _result_shape(x: Shape, y: Shape, axis: int) -> Shape:
    difference = abs(len(x) - len(y))
    if not -1 <= axis <= difference:
        raise ValueError(f"axis must be -1, or from 0 to {difference} for shapes {x} and {y}, but it is {axis}")
    rank = max(len(x), len(y))
    shape = broadcast_shape(align(x, rank, axis, 1), align(y, rank, axis, 1))
    if shape is None:
        where = "" if axis == -1 else f" at axis {axis}"
        raise ValueError(f"x and y must broadcast{where}, but they have shapes {x} and {y}")
    return shape


def _layout(dense: Dense) -> _Layout:
    return _Layout(dense.shape, dense.strides, dense.dtype)


def _can_share(dense: Dense, target: Dense) -> bool:
    """Whether writing `target` item by item leaves what is still to be read of `dense` as it was."""
    device = backend(target.device)
    is_same_view = (dense.shape, dense.strides, dense.itemsize) == (target.shape, target.strides, target.itemsize)
    return (is_same_view and device.start_of(dense) == device.start_of(target)) or not device.overlap(dense, target)


@lru_cache(_KEPT_PLANS)
def _plan(operation: str, x: _Layout, y: _Layout, axis: int, out: _Layout | DType) -> _Plan:
    """`out` is the layout to write to, or the dtype of a result that is yet to be allocated."""
    shape = _result_shape(x.shape, y.shape, axis)
    layouts = [x, y, out] if isinstance(out, _Layout) else [x, y]
    strides = [stretched_strides(each.shape, each.strides, len(shape), axis) for each in layouts]
    order = loop_order(shape, strides)
    sizes, *steps = (tuple(each[i] for i in order) for each in (shape, *strides))
    if isinstance(out, _Layout):
        return _Plan(Elementwise(operation, (x.dtype, y.dtype, out.dtype), merge_loops(sizes, steps)), shape, None)
    nest = merge_loops(sizes, [*steps, contiguous_strides(sizes, out.itemsize)])
    axes = tuple(order.index(i) for i in range(len(shape)))
    return _Plan(Elementwise(operation, (x.dtype, y.dtype, out), nest), sizes, None if order == sorted(order) else axes)
