"""Operations on Paddle's dense tensors, as steps of its autograd that run the operations' own gradient rules."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import Tensor
from paddle.autograd import PyLayer

from sparseops._adapters.dense import as_dense
from sparseops._adapters.numpy import NUMPY
from sparseops._integrations.paddle.tensors import tensor_on
from sparseops._ops.call import execute
from sparseops._ops.gradients.rule import Backward
from sparseops._ops.operation import OPERATIONS, Operation
from sparseops._sparse.pattern import AnyPattern


def needs_gradient(operand: Any) -> bool:
    return operand is not None and not operand.stop_gradient and paddle.is_grad_enabled()


class Step:
    """A result that has been computed, with the function from its gradient to a list of those of its inputs.

    Only Paddle's graph holds a step, and drops it once `backward()` has been through.
    """

    def __init__(self, result: Tensor, backward: Callable[[Tensor], list[Tensor]]) -> None:
        self.result, self.backward = result, backward

    def record(self, inputs: Sequence[Tensor]) -> Tensor:
        """Enter this step in Paddle's graph, and return its result. All `inputs` must need a gradient."""
        # `paddle.grad` refuses a gradient that it has not asked for, but of a list it only looks at the first.
        anchors = [paddle.add_n([_Anchor.apply(each) for each in inputs])] if len(inputs) > 1 else []
        result, step = _Recorded.apply(self, [*anchors, *inputs]), weakref.ref(self)

        def refuse_second_pass(grad: Tensor) -> None:
            if step() is None:  # Paddle would crash.
                raise RuntimeError(
                    "backward() has been through this product, or the CSR tensor that it read, and Paddle allows that "
                    "only once, even with retain_graph=True. Add the losses first, or use paddle.grad."
                )

        result.register_hook(refuse_second_pass)
        return result


class _Anchor(PyLayer):  # type: ignore[misc]
    """A zero that depends on a tensor, and adds nothing to its gradient."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return paddle.zeros([], "float32", device="cpu")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> None:
        return None


class _Recorded(PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, step: Step, inputs: list[Tensor]) -> Tensor:
        ctx.step, ctx.anchors = step, [paddle.zeros_like(inputs[0])] if len(inputs) > 1 else []
        return vars(step).pop("result")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> list[Tensor]:
        return [*ctx.anchors, *ctx.step.backward(grad)]


def computed(
    operation: Operation, patterns: Sequence[AnyPattern], operands: Sequence[Any], options: Sequence[Any]
) -> Any:
    """An operation's results as NumPy arrays. Its operands are dense tensors or None."""
    pairs = zip(operands, ("data",) * operation.matrices + operation.operands, strict=True)
    arrays = [None if operand is None else as_dense(operand.detach(), name) for operand, name in pairs]
    return execute(operation, patterns, arrays, options, None, NUMPY)


def run(name: str, patterns: Sequence[AnyPattern], operands: Sequence[Any], options: Sequence[Any] = ()) -> Tensor:
    """Call an operation that has one result. Gradient rules call this too, and so can be differentiated."""
    operation, needed = OPERATIONS[name], list(map(needs_gradient, operands))
    result, gradient = tensor_on(computed(operation, patterns, operands, options)), operation.gradient
    if gradient is None or not any(needed):
        return result
    saved = [
        each if is_read else None for each, is_read in zip(operands, gradient.saves(needed, *options), strict=True)
    ]
    shapes, versions = [() if each is None else tuple(each.shape) for each in operands], _versions(saved)
    back = Backward(run, patterns, saved, options, shapes, needed, ())
    inputs = [each for each, is_needed in zip(operands, needed, strict=True) if is_needed]
    kinds = [(each.dtype, each.is_complex()) for each in inputs]

    def backward(grad: Tensor) -> list[Tensor]:
        if _versions(saved) != versions:
            raise RuntimeError(f"an operand of {name} has been changed in place, but its backward pass needs it")
        found = [each for each, is_needed in zip(gradient.rule(back, grad), needed, strict=True) if is_needed]
        return [_like_input(each, grad, *kind) for each, kind in zip(found, kinds, strict=True)]

    return Step(result, backward).record(inputs)


def _versions(tensors: Sequence[Tensor | None]) -> list[int]:
    return [each.inplace_version for each in tensors if each is not None]


def _like_input(found: Tensor, grad: Tensor, dtype: Any, is_complex: bool) -> Tensor:
    """An input's gradient in its dtype, contiguous and apart from `grad`, since Paddle adds others to it in place."""
    if found.is_complex() and not is_complex:
        found = paddle.real(found)
    if found.dtype != dtype:
        return found.astype(dtype)
    return found.clone() if found is grad else found.contiguous()
