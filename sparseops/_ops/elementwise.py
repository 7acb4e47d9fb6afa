"""Elementwise functions of two broadcast operands: their promotion, checks and loops."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from sparseops._backends.interface import Elementwise, MemoryKernels
from sparseops._core.arrays import Dense
from sparseops._core.broadcast import (
    Shape,
    align,
    broadcast_shape,
    contiguous_strides,
    loop_order,
    merge_loops,
    stretched_strides,
)
from sparseops._core.dtypes import (
    BOOL,
    COMPLEX,
    FLOATS,
    INTEGERS,
    PYTHON_SCALARS,
    DType,
    name_of,
    native,
    promote,
    scalar_as,
    with_scalar,
)
from sparseops._ops.gradients.elementwise import GRADIENTS
from sparseops._ops.job import Job
from sparseops._ops.operation import Operation, Result

_DTYPES = {
    "maximum": BOOL + INTEGERS + FLOATS,
    "minimum": BOOL + INTEGERS + FLOATS,
    "remainder": INTEGERS + FLOATS + COMPLEX,
    "floor_divide": INTEGERS + FLOATS,
    "pow": INTEGERS + FLOATS + COMPLEX,
    "bitwise_and": BOOL + INTEGERS,
    "bitwise_or": BOOL + INTEGERS,
    "bitwise_xor": BOOL + INTEGERS,
    "bitwise_not": BOOL + INTEGERS,
    "bitwise_left_shift": INTEGERS,
    "bitwise_right_shift": INTEGERS,
    "logical_right_shift": INTEGERS,
}
# Plans are small, and making one takes as long as ten calls on short arrays.
_KEPT_PLANS = 1024


class _Layout(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: DType


class _Plan(NamedTuple):
    call: Elementwise
    stored_shape: Shape  # A new result is allocated with this shape, ...
    axes: Shape | None  # ... and then transposed, so that it lies in memory as its operands do.


def _infer(operation: str, x: Any, y: Any, axis: int) -> Result:
    kinds: list[Any] = [type(each) if type(each) in PYTHON_SCALARS else each.dtype for each in (x, y)]
    dtype = _result_dtype(operation, *kinds)
    return Result(_result_shape(_as_array(x, "x", dtype).shape, _as_array(y, "y", dtype).shape, axis), dtype)


def _run(operation: str, job: Job, x: Any, y: Any, axis: int) -> Dense:
    left, right, memory = _as_array(x, "x", job.dtype), _as_array(y, "y", job.dtype), job.backend.memory
    target = job.target
    if target is not None and not (_can_share(memory, left, target) and _can_share(memory, right, target)):
        target = None
    plan = _plan(operation, _layout(left), _layout(right), axis, job.dtype if target is None else _layout(target))
    result = memory.empty(plan.stored_shape, job.dtype, job.like) if target is None else target
    if plan.axes:
        result = result.transpose(plan.axes)
    if job.backend.elementwise.elementwise(plan.call, left, right, result, target is not None):
        raise ZeroDivisionError(f"y must not hold a zero in an integer {operation}, but it does")
    job.kernel_call = plan.call
    return result


@lru_cache(None, typed=True)  # Typed, because a dtype compares equal to its Python type.
def _result_dtype(operation: str, x: DType | type, y: DType | type) -> DType:
    if isinstance(x, type) == isinstance(y, type):
        dtype = promote(np.dtype(x), np.dtype(y))
    else:
        dtype = with_scalar(native(np.dtype(y)), x) if isinstance(x, type) else with_scalar(native(x), y)
    if name_of(dtype) not in _DTYPES[operation]:
        left, right = (f"a Python {each.__name__}" if isinstance(each, type) else str(each) for each in (x, y))
        came = f"x is {left}" if operation == "bitwise_not" else f"x is {left} and y is {right}, which give {dtype}"
        raise TypeError(f"{_public_name(operation)} works on {', '.join(_DTYPES[operation])}, but {came}")
    return dtype


def _public_name(operation: str) -> str:
    return "bitwise_right_shift" if operation == "logical_right_shift" else operation


def _as_array(value: Any, name: str, dtype: DType) -> Dense:
    """An operand as an array. A Python scalar adopts `dtype`, the result's."""
    return scalar_as(value, name, dtype) if type(value) in PYTHON_SCALARS else value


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


def _can_share(memory: MemoryKernels[Dense], dense: Dense, target: Dense) -> bool:
    """Whether writing `target` item by item leaves what is still to be read of `dense` as it was."""
    if dense.device != target.device or not memory.may_overlap(dense, target):
        return True
    is_same_view = (dense.shape, dense.strides, dense.itemsize) == (target.shape, target.strides, target.itemsize)
    return is_same_view and memory.address_of(dense) == memory.address_of(target)


@lru_cache(_KEPT_PLANS)
def _plan(operation: str, x: _Layout, y: _Layout, axis: int, out: _Layout | DType) -> _Plan:
    """Plan the loops of a call. `out` is the layout to write to, or the dtype of a result yet to be allocated."""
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


ELEMENTWISE = {
    name: Operation(
        name,
        partial(_infer, name),
        partial(_run, name),
        operands=("x", "y"),
        options={"axis": int},
        dtypes=dtypes,
        gradient=GRADIENTS.get(name),
        takes_scalars=True,
    )
    for name, dtypes in _DTYPES.items()
}
