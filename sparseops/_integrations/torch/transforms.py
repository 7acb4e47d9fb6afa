"""Operations under `torch.func` and forward mode, which cannot differentiate an operator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from sparseops._adapters.torch_private import following_tangents
from sparseops._integrations.torch.backward import gradients, to_save
from sparseops._integrations.torch.patterns import TensorPattern
from sparseops._ops.gradients.rule import Run
from sparseops._ops.operation import Operation
from sparseops._sparse.pattern import AnyPattern


@dataclass(frozen=True)
class _Call:
    """A call without its arrays, which are passed apart for a transform to unwrap: operands, then traced indices."""

    run: Run
    operation: Operation
    patterns: Sequence[AnyPattern]
    options: Sequence[Any]
    operands: int

    def patterns_in(self, indices: Sequence[Any]) -> list[AnyPattern]:
        tensors = iter(indices)
        return [
            each.on(next(tensors), next(tensors)) if isinstance(each, TensorPattern) else each for each in self.patterns
        ]

    def __call__(self, *arrays: Any) -> Any:
        patterns = self.patterns_in(arrays[self.operands :])
        return self.run(self.operation.name, patterns, arrays[: self.operands], self.options)


def transformed(
    run: Run, operation: Operation, patterns: Sequence[AnyPattern], operands: Sequence[Any], options: Sequence[Any]
) -> Any:
    """Let the innermost transform follow a call, which is then made again through `run` for the outer transforms."""
    indices = [tensor for each in patterns if isinstance(each, TensorPattern) for tensor in (each.first, each.second)]
    kept = [each if isinstance(each, TensorPattern) else each.resolve().kept() for each in patterns]
    return _Transformed.apply(_Call(run, operation, kept, options, len(operands)), *operands, *indices)


def map_items(function: Callable[..., Any], count: int, axes: Sequence[Any], arguments: Sequence[Any]) -> Any:
    """The rule of `torch.vmap`: a call for each item. With no items, one on zeros gives the results' shapes."""
    pairs = list(zip(arguments, axes, strict=True))

    def item(each: Tensor, axis: int, position: int) -> Tensor:
        return each.select(axis, position) if count else each.sum(axis, dtype=each.dtype)

    calls = [
        function(*[item(each, axis, position) if isinstance(axis, int) else each for each, axis in pairs])
        for position in range(max(count, 1))
    ]
    if isinstance(calls[0], Tensor):
        return torch.stack(calls)[:count], 0
    return tuple(torch.stack(each)[:count] for each in zip(*calls, strict=True)), (0,) * len(calls[0])


class _Transformed(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(call: _Call, *arrays: Any) -> Any:
        return call(*arrays)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        call, arrays, results = inputs[0], inputs[1:], output if isinstance(output, tuple) else (output,)
        operands, indices = arrays[: call.operands], arrays[call.operands :]
        ctx.static, ctx.indices, ctx.results = call, len(indices), [(each.shape, each.dtype) for each in results]
        ctx.set_materialize_grads(False)  # A zero tangent times an infinite derivative would be NaN.
        if any(each.is_floating_point() or each.is_complex() for each in results) and call.operation.gradient:
            ctx.others = [None if isinstance(each, Tensor) else each for each in operands]
            needed = ctx.needs_input_grad[1 : 1 + call.operands]
            if any(needed):
                ctx.save_for_backward(*indices, *to_save(ctx, call.operation, operands, call.options, results, needed))
            ctx.save_for_forward(*indices, *[each if isinstance(each, Tensor) else None for each in operands], *results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        call, saved, given = ctx.static, ctx.saved_tensors, next((each for each in grads if each is not None), None)
        if given is None:
            return (None,) * len(ctx.needs_input_grad)
        whole = [
            given.new_zeros(shape, dtype=dtype) if each is None else each
            for each, (shape, dtype) in zip(grads, ctx.results, strict=True)
        ]
        found = gradients(ctx, call.run, call.patterns_in(saved[: ctx.indices]), saved[ctx.indices :], whole)
        return None, *found, *[None] * ctx.indices

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        with following_tangents():
            call, saved = (
                ctx.static,
                [None if each is None else unpack_dual(each, level=0).primal for each in ctx.saved_tensors],
            )
            indices, saved = saved[: ctx.indices], saved[ctx.indices :]
            operands = [other if each is None else each for other, each in zip(ctx.others, saved, strict=False)]
            found = _result_tangents(
                call, call.patterns_in(indices), operands, saved[call.operands :], tangents[: call.operands]
            )
        return found[0] if len(found) == 1 else tuple(found)

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], call: _Call, *arrays: Any) -> Any:
        return map_items(call, info.batch_size, axes[1:], arrays)


class _Context:
    """Stands in for autograd's `ctx`, on which `to_save` stores a call."""


def _result_tangents(
    call: _Call,
    patterns: Sequence[AnyPattern],
    operands: Sequence[Any],
    results: Sequence[Tensor],
    tangents: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """The results' tangents. A gradient rule is linear, so its own gradient is its transpose, which gives them."""
    context, needed = _Context(), [each is not None for each in tangents]
    saved = to_save(context, call.operation, operands, call.options, tuple(results), needed)
    zeros = [torch.zeros_like(each) for each in results]
    varying = [position for position, each in enumerate(results) if each.is_floating_point() or each.is_complex()]

    def pull(grads: dict[int, Tensor]) -> list[Tensor]:
        found = gradients(context, call.run, patterns, saved, [grads.get(i, zero) for i, zero in enumerate(zeros)])
        pairs: list[Any] = list(zip(found, tangents, strict=True))
        return [each.to(tangent.dtype) for each, tangent in pairs if tangent is not None]

    _, push = torch.func.vjp(pull, {position: zeros[position] for position in varying})
    (pushed,) = push([each for each in tangents if each is not None])
    return [pushed.get(position) for position in range(len(results))]
