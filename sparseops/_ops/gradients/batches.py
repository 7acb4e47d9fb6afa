"""The gradients of a batch's products. As for a matrix, `addmm` and `masked_matmul` compute each other's."""

from functools import partial
from math import prod

from sparseops._ops.gradients.products import saves_no_addend, split_sum
from sparseops._ops.gradients.rule import (
    Backward,
    Gradient,
    Gradients,
    Tensor,
    conjugate,
    saves_other_factor,
    summed_to,
)
from sparseops._sparse.pattern import AnyPattern


def _times(back: Backward, pattern: AnyPattern, values: Tensor, dense: Tensor) -> Tensor:
    """Multiply `dense` by a batch with this pattern and these values, and with the item count of the saved call."""
    return back.run("batch_addmm", (pattern,), (values, dense, None), (*back.options[:2], 0, 1))


def _addmm(is_left: bool, back: Backward, grad: Tensor) -> Gradients:
    (pattern,), (values, dense, _), shape = back.patterns, back.operands, back.shapes[1]
    grad, to_input = split_sum(back, grad)
    is_vector = len(shape) == 1

    def upright(tensor: Tensor) -> Tensor:
        """The tensor as it would be with the batch on the left of the product, and a vector as a column."""
        return tensor.unsqueeze(-1) if is_vector else tensor if is_left else tensor.mT

    pattern, grad = pattern if is_left else pattern.T, upright(grad)
    to_values = to_dense = None
    if back.needed[0]:
        rows, columns = (_by_item(each, back.options[0]) for each in (grad, upright(conjugate(dense))))
        to_values = back.run("batch_masked_matmul", (pattern,), (rows, columns.mT), back.options[:2])
    if back.needed[1]:
        to_dense = conjugate(_times(back, pattern.T, values, conjugate(grad)))
        to_dense = summed_to(to_dense.squeeze(-1) if is_vector else upright(to_dense), shape)
    return to_values, to_dense, to_input


def _by_item(dense: Tensor, count: int) -> Tensor:
    """`dense` as one matrix for each of `count` items, or one for all.

    Matrices that multiply the same item are put side by side.
    """
    *leading, rows, width = dense.shape
    items = leading.pop() if leading and count != 1 else 1
    stacks = prod(leading)
    return dense.reshape((stacks, items, rows, width)).permute((1, 2, 0, 3)).reshape((items, rows, stacks * width))


def _masked_matmul(back: Backward, grad: Tensor) -> Gradients:
    (mask,), (x, y) = back.patterns, back.operands
    return (
        summed_to(_times(back, mask, grad, conjugate(y).mT), back.shapes[0]) if back.needed[0] else None,
        summed_to(_times(back, mask.T, grad, conjugate(x)).mT, back.shapes[1]) if back.needed[1] else None,
    )


def addmm(is_left: bool) -> Gradient:
    """The gradient of `addmm` with the batch on the left, or else on the right."""
    return Gradient(partial(_addmm, is_left), saves_no_addend)


MASKED_MATMUL = Gradient(_masked_matmul, saves_other_factor)
