"""The gradients of products: `matmul` and `masked_matmul` compute each other's."""

from collections.abc import Sequence
from functools import partial

from sparseops._ops.gradients.rule import (
    Backward,
    Gradient,
    Gradients,
    Tensor,
    conjugate,
    merged,
    saves_other_factor,
    summed_to,
)


def _product(name: str, back: Backward, grad: Tensor) -> Gradients:
    (pattern,), (values, dense), grad = back.patterns, back.operands[:2], grad.contiguous()
    to_values = to_dense = None
    if back.needed[0]:
        rows, columns = _as_matrix(grad, name), _as_matrix(conjugate(dense), name)
        if name == "rmatmul":
            rows, columns = columns, rows
        to_values = back.run("masked_matmul", (pattern,), (rows, columns.T))
    if back.needed[1]:
        to_dense = conjugate(back.run(name, (pattern.T,), (values, conjugate(grad))))
    return to_values, to_dense


def _addmm(name: str, back: Backward, grad: Tensor) -> Gradients:
    to_product, to_input = split_sum(back, grad)
    return *_product(name, back, to_product), to_input


def split_sum(back: Backward, grad: Tensor) -> tuple[Tensor, Tensor | None]:
    """The gradients of the product and of the input of an addmm, whose last options are beta and alpha."""
    beta, alpha = (each.conjugate() if isinstance(each, complex) else each for each in back.options[-2:])
    return _scaled(grad, alpha), _scaled(summed_to(grad, back.shapes[2]), beta) if back.needed[2] else None


def _linear(back: Backward, grad: Tensor) -> Gradients:
    (weight,), (values, input, _), by_row = back.patterns, back.operands, _as_matrix(grad, "linear")
    return (
        back.run("masked_matmul", (weight,), (by_row, _as_matrix(conjugate(input), "linear").T))
        if back.needed[0]
        else None,
        conjugate(back.run("linear", (weight.T,), (values, conjugate(grad), None))) if back.needed[1] else None,
        by_row.sum(1) if back.needed[2] else None,
    )


def _scaled(grad: Tensor, factor: complex) -> Tensor:
    return grad if factor == 1 else grad * factor


def saves_no_addend(needed: Sequence[bool], *options: complex) -> Sequence[bool]:
    """Which operands a product with an addend saves: each factor for the other's gradient, and never the addend."""
    return *saves_other_factor(needed), False


def _as_matrix(dense: Tensor, name: str) -> Tensor:
    """A dense operand of the product `name` as a matrix, with the axis that meets the sparse matrix as its rows."""
    others = list(range(dense.ndim))
    axis = others.pop(-2 if name == "matmul" and dense.ndim > 1 else -1)
    return merged(dense.permute([axis, *others]), 1)


def _masked_matmul(back: Backward, grad: Tensor) -> Gradients:
    (mask,), (x, y) = back.patterns, back.operands
    return (
        back.run("matmul", (mask,), (grad, conjugate(y).T)) if back.needed[0] else None,
        back.run("matmul", (mask.T,), (grad, conjugate(x))).T if back.needed[1] else None,
    )


MATMUL = Gradient(partial(_product, "matmul"), saves_other_factor)
RMATMUL = Gradient(partial(_product, "rmatmul"), saves_other_factor)
ADDMM = Gradient(partial(_addmm, "matmul"), saves_no_addend)
RADDMM = Gradient(partial(_addmm, "rmatmul"), saves_no_addend)
LINEAR = Gradient(_linear, saves_no_addend)
MASKED_MATMUL = Gradient(_masked_matmul, saves_other_factor)
