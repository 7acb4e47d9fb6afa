"""The gradient of a product of two sparse matrices at the entries of a mask."""

from sparseops._ops.gradients.rule import Backward, Gradient, Gradients, Tensor, conjugate, saves_other_factor


def _masked_spgemm(back: Backward, grad: Tensor) -> Gradients:
    """The gradient of each operand: the product of `grad` with the other operand, at the first one's entries."""
    (x, y, mask), (x_values, y_values), grad = back.patterns, back.operands, conjugate(grad)
    calls = [((mask, y.T, x), (grad, y_values)), ((x.T, mask, y), (x_values, grad))]
    return [
        conjugate(back.run("masked_spgemm", *arguments)) if is_needed else None
        for arguments, is_needed in zip(calls, back.needed, strict=True)
    ]


MASKED_SPGEMM = Gradient(_masked_spgemm, saves_other_factor)
