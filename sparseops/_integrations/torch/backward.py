"""Running an operation's gradient rule for PyTorch's autograd."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from sparseops._ops.gradients.rule import Backward, Run
from sparseops._ops.operation import Operation
from sparseops._sparse.pattern import AnyPattern


def to_save(
    ctx: Any,
    operation: Operation,
    operands: Sequence[Any],
    options: Sequence[Any],
    results: Tensor | tuple[Tensor, ...],
    needed: Sequence[bool],
) -> list[Tensor | None]:
    """Store on `ctx` what the gradient rule needs of a call, but for the tensors: return those for autograd to save."""
    gradient, results = operation.gradient, results if isinstance(results, tuple) else (results,)
    if gradient is None:
        raise TypeError(f"{operation.name} has no gradient. Detach its operands, or call it under torch.no_grad().")
    is_complex = results[0].is_complex()
    if gradient.is_real_only and is_complex:
        raise TypeError(
            f"{operation.name} has a gradient for real numbers only, but {' and '.join(operation.operands)} give "
            f"{results[0].dtype}. Detach them, or call it under torch.no_grad()."
        )
    saved, others, shapes = [], [], []
    for operand, is_read in zip(operands, gradient.saves(needed, *options), strict=True):
        is_tensor = isinstance(operand, Tensor)
        saved.append(operand if is_tensor and is_read else None)
        others.append(None if is_tensor else operand)
        shapes.append(tuple(operand.shape) if is_tensor else ())
    reals = [isinstance(each, Tensor) and not each.is_complex() for each in operands] if is_complex else None
    ctx.call = gradient, others, options, shapes, reals, needed
    if gradient.saves_results:
        return [*saved, *results]
    return [*saved, *[None if each.is_floating_point() or each.is_complex() else each for each in results]]


def gradients(
    ctx: Any, run: Run, patterns: Sequence[AnyPattern], saved: Sequence[Tensor | None], grads: Sequence[Tensor]
) -> Sequence[Tensor | None]:
    """The operands' gradients, from those of the results. `saved` is what `to_save` returned."""
    gradient, others, options, shapes, reals, needed = ctx.call
    operands = [other if tensor is None else tensor for other, tensor in zip(others, saved, strict=False)]
    found = gradient.rule(Backward(run, patterns, operands, options, shapes, needed, saved[len(others) :]), *grads)
    if reals is None:
        return found
    return [
        each.real if is_real and each is not None and each.is_complex() else each
        for each, is_real in zip(found, reals, strict=True)
    ]
