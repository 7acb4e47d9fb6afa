"""Products of a batch of sparse matrices with dense arrays, on the kernels of single matrices.

Items with their own patterns are one block-diagonal matrix, so a kernel balances its tasks across them. Items on a
shared pattern go one at a time if they are large, and otherwise in runs, each of which is such a matrix.
"""

from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any

from sparseops._backends.layout import contiguous
from sparseops._core.arrays import Dense, Described
from sparseops._core.broadcast import Shape, broadcast_shape
from sparseops._core.dtypes import product_dtype
from sparseops._ops.gradients import batches as gradients
from sparseops._ops.job import Job
from sparseops._ops.operation import DescribedMatrix, Operation, Result
from sparseops._ops.products import epilogue_of, result_dtype, with_input
from sparseops._sparse.array import value_items
from sparseops._sparse.blocks import block_shape, overlaid, repeated
from sparseops._sparse.operand import Operand, sparse_operand
from sparseops._sparse.pattern import AnyPattern, Pattern

# The entries, rows and columns in a run. Longer runs need fewer calls, but a larger pattern, which is kept.
_RUN_SIZE = 1 << 17


def _item_shape(pattern: AnyPattern, count: int, shares_pattern: bool) -> tuple[int, int]:
    blocks = 1 if shares_pattern else count or 1
    if count < 0 or pattern.shape[0] % blocks or pattern.shape[1] % blocks:
        raise ValueError(f"a pattern of shape {pattern.shape} cannot be that of {count} items")
    return block_shape(pattern, blocks)


def _leading_axes(count: int, sparse: str, dense: Shape, name: str) -> Shape:
    if (axes := broadcast_shape((count,), dense[:-2])) is None:
        raise ValueError(f"{name} must have 1 or {count} items, as {sparse} has {count}, but its shape is {dense}")
    return axes


def _infer_addmm(
    is_left: bool,
    a: DescribedMatrix,
    dense: Described,
    input: Described | None,
    count: int,
    shares_pattern: bool,
    beta: complex,
    alpha: complex,
) -> Result:
    (rows, columns), shape = _item_shape(a.pattern, count, shares_pattern), dense.shape
    if is_left:
        if shape[-2:][:1] != (columns,):
            raise ValueError(f"y must have {columns} rows, as x has that many columns, but is {shape}")
        result = (*_leading_axes(count, "x", shape, "y"), rows, *shape[1:][-1:])
    else:
        if shape[-1:] != (rows,):
            raise ValueError(f"x must have {rows} columns, as y has that many rows, but is {shape}")
        result = (*_leading_axes(count, "y", shape, "x"), *shape[-2:-1], columns)
    return with_input(Result(result, result_dtype(a, dense)), input, beta, alpha)


def _infer_masked_matmul(mask: AnyPattern, x: Described, y: Described, count: int, shares_pattern: bool) -> Result:
    if not (2 <= len(x.shape) <= 3 and 2 <= len(y.shape) <= 3) or x.shape[-1] != y.shape[-2]:
        raise ValueError(f"x and y must have shapes (b, m, k) and (b, k, n), but they have {x.shape} and {y.shape}")
    if (given := _item_shape(mask, count, shares_pattern)) != (shape := (x.shape[-2], y.shape[-1])):
        raise ValueError(f"mask must have the rows and columns of x @ y, {shape}, but it has {given}")
    for name, dense in (("x", x), ("y", y)):
        if _leading_axes(count, "the result", dense.shape, name) != (count,):
            raise ValueError(f"{name} must have 1 item, as the result has, but its shape is {dense.shape}")
    return Result((*value_items(count, shares_pattern), mask.nnz), product_dtype(x.dtype, y.dtype))


def _runs(pattern: Pattern, count: int, shares_pattern: bool) -> Iterator[tuple[range, Pattern]]:
    """Split a batch into runs of items, each with its block-diagonal pattern.

    Run lengths are powers of two, so that few patterns are cached.
    """
    if not shares_pattern:
        yield range(count), pattern
        return
    start, longest = 0, max(_RUN_SIZE // (pattern.nnz + sum(pattern.shape) + 1), 1)
    while start < count:
        length = 1 << min(longest, count - start).bit_length() - 1
        yield range(start, start + length), repeated(pattern, length)
        start += length


def _span(items: range, size: int) -> slice:
    """The slice that `items` cover of an axis on which each item takes `size` places."""
    return slice(items.start * size, items.stop * size)


def _swapped(dense: Dense) -> Dense:
    rank = dense.ndim
    return dense.transpose((*range(rank - 2), rank - 1, rank - 2))


def _is_one_item(dense: Dense) -> bool:
    return dense.ndim < 3 or dense.shape[-3] == 1


def _run_operands(
    job: Job, a: Operand, count: int, shares_pattern: bool, overlays: bool
) -> list[tuple[range, Operand]]:
    """Each run of items with its block-diagonal matrix. With `overlays`, a run's items have the same columns."""
    if a.values is None:
        values = None
    elif shares_pattern:
        values = contiguous(a.values, job.dtype).reshape((a.values.size,))
    else:
        pattern, plans = overlaid(a.pattern, count, columns=overlays), a.plans
        if plans is not None and pattern is not a.pattern:
            plans = plans.overlaid.setdefault((count, pattern.transposed), job.backend.value_plans())
        return [(range(count), Operand(pattern, a.values, plans, a.is_constant))]
    runs = []
    for items, blocks in _runs(a.pattern, count, shares_pattern):
        pattern = overlaid(blocks, len(items), columns=overlays)
        if values is None:
            runs.append((items, sparse_operand(pattern, None)))
        else:
            runs.append((items, Operand(pattern, values[_span(items, a.pattern.nnz)], None, False)))
    return runs


def _addmm(
    is_left: bool,
    job: Job,
    a: Operand,
    x: Dense,
    input: Dense | None,
    count: int,
    shares_pattern: bool,
    beta: complex,
    alpha: complex,
) -> Dense:
    """Run a batch's `addmm` on kernels that have the sparse side on the left. A vector is taken as a column."""
    memory, matmul, is_vector = job.backend.memory, job.backend.products.matmul, x.ndim == 1
    swaps = not (is_left or is_vector)

    def upright(dense: Dense) -> Dense:
        return dense.reshape((*dense.shape, 1)) if is_vector else _swapped(dense) if swaps else dense

    a, x = a if is_left else a.T, contiguous(upright(x), job.dtype)
    (rows, columns), width, overlays = _item_shape(a.pattern, count, shares_pattern), x.shape[-1], _is_one_item(x)
    runs, epilogue = _run_operands(job, a, count, shares_pattern, overlays), epilogue_of(job, input, beta, alpha)
    is_plain, stacks = beta == 0 and alpha == 1, prod(job.shape) // (count * rows * width)
    is_one_call = len(runs) == 1 and (is_plain or stacks == 1)
    if swaps:
        result = _swapped(memory.empty((*job.shape[:-2], rows, width), job.dtype, x))
    else:  # An exception between two calls must not leave `out` half written.
        result = job.output(input) if is_one_call else job.empty()
    x = x.reshape((stacks, columns if overlays else count * columns, width))
    out = upright(result).reshape((stacks, count * rows, width))
    if is_one_call and stacks > 1:
        matmul(runs[0][1], x, out)
        return result
    addend = None if epilogue.input is None else _addend(job, upright(epilogue.input), upright(result).shape, out.shape)
    for stack in range(stacks):
        for items, operand in runs:
            span = _span(items, rows)
            if addend is not None:
                epilogue = epilogue._replace(input=addend if addend.ndim == 2 else addend[stack][span])
            dense = x[stack] if overlays else x[stack][_span(items, columns)]
            matmul(operand, dense, out[stack][span], None if is_plain else epilogue)
    return result


def _addend(job: Job, input: Dense, shape: Shape, stacked: Shape) -> Dense:
    """The input of `addmm` as one row, if that serves the whole result of `shape`.

    Otherwise it is broadcast, and has the shape `stacked`.
    """
    if input.size == input.shape[-1]:
        return input.reshape((1, input.size))
    return contiguous(job.backend.memory.broadcast(input, shape), job.dtype).reshape(stacked)


def _masked_matmul(job: Job, mask: Pattern, x: Dense, y: Dense, count: int, shares_pattern: bool) -> Dense:
    result, sizes = job.empty(), _item_shape(mask, count, shares_pattern)
    out, overlays = result.reshape((result.size,)), (_is_one_item(x), _is_one_item(y))
    sides = [contiguous(each, job.dtype) for each in (x, _swapped(y))]
    sides = [each.reshape((prod(each.shape[:-1]), each.shape[-1])) for each in sides]
    for items, blocks in _runs(mask, count, shares_pattern):
        pattern = overlaid(blocks, len(items), rows=overlays[0], columns=overlays[1])
        left, right = (sides[axis] if overlays[axis] else sides[axis][_span(items, sizes[axis])] for axis in (0, 1))
        job.backend.products.masked_matmul(pattern, left, right, out[_span(items, mask.nnz)] if shares_pattern else out)
    return result


def _product(name: str, is_left: bool, sparse: str, dense: str) -> Operation:
    """The record of a batch's `addmm`.

    A plain product has no input, beta 0 and alpha 1. With any other beta, an input of None stands for ones.
    """
    return Operation(
        name,
        partial(_infer_addmm, is_left),
        partial(_addmm, is_left),
        patterns=(sparse,),
        operands=(dense, "input"),
        options={**_LAYOUT, "beta": complex, "alpha": complex},
        matrices=1,
        value_items=value_items,
        optional=("input",),
        gradient=gradients.addmm(is_left),
        autocast=True,
    )


_LAYOUT: dict[str, Any] = {"count": int, "shares_pattern": bool}
BATCH_ADDMM = _product("batch_addmm", True, "x", "y")
BATCH_RADDMM = _product("batch_raddmm", False, "y", "x")
BATCH_MASKED_MATMUL = Operation(
    "batch_masked_matmul",
    _infer_masked_matmul,
    _masked_matmul,
    patterns=("mask",),
    operands=("x", "y"),
    options=_LAYOUT,
    gradient=gradients.MASKED_MATMUL,
    autocast=True,
)
