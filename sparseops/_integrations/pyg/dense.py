"""The linear maps within the layers of `fused.py`.

The gradient of a weight is a small matrix that sums over all nodes. The CPU's BLAS shares out such a product poorly, so
it is computed for runs of nodes, and the partial results are added.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from sparseops._integrations.pyg.inspection import is_plain_linear
from sparseops._integrations.pyg.lazy import bare_apply, is_followed

# Nodes in a run. Shorter runs serve more threads, and leave more to add.
_RUN = 512
_FEWEST_RUNS = 4
# A weight with more numbers gives BLAS enough to share out.
_SMALL_WEIGHT = 1 << 15


def is_tall(x: Tensor, weight: Tensor) -> bool:
    """Whether `weight` will need a gradient, and `x` has so many rows that it is faster computed in runs of them."""
    is_trained = weight.requires_grad and torch.is_grad_enabled()
    return is_trained and not is_followed() and _has_runs(x, weight.numel())


def _has_runs(x: Tensor, size: int) -> bool:
    """Whether the gradient of a weight with `size` numbers, applied to `x`, is worth computing in runs of rows."""
    return x.is_cpu and x.ndim == 2 and x.shape[0] >= _FEWEST_RUNS * _RUN and size <= _SMALL_WEIGHT


def mapped(part: Any, x: Tensor) -> Tensor:
    """`part(x)`, for any module. A plain `Linear` gets the faster gradient of its weight."""
    if not is_followed() and _has_runs(x, 0) and is_plain_linear(part, x):
        return product(x, part.weight, part.bias)
    return part(x)


def product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`linear(x, weight, bias)`, with the weight's gradient computed in runs of rows where that is faster."""
    return _apply(x, weight, bias, False) if is_tall(x, weight) else linear(x, weight, bias)


def add_product(total: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """`total + linear(x, weight)`. Nobody else may hold `total`, which may be written in place."""
    if is_followed():  # A transform may need the result to grow an axis, and a checkpoint may have kept it.
        return total.addmm(x, weight.T)
    return _apply(x, weight, total, True) if is_tall(x, weight) else total.addmm_(x, weight.T)


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """`grad.T @ x`: the gradient of a linear map's weight, from its input `x` and its result's `grad`."""
    if not _has_runs(x, grad.shape[1] * x.shape[1]):
        return grad.t().mm(x)
    whole = x.shape[0] - x.shape[0] % _RUN
    left, right = (each[:whole].reshape(whole // _RUN, _RUN, each.shape[1]) for each in (grad, x))
    return left.transpose(1, 2).bmm(right).sum(0).addmm(grad[whole:].t(), x[whole:])


class _Linear(torch.autograd.Function):  # type: ignore[misc]
    """x @ weight.T + addend, which is a bias or else a total to add to in place."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, addend: Any, is_total: bool) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.is_total = is_total
        if not is_total:
            return linear(x, weight, addend)
        ctx.mark_dirty(addend)
        return addend.addmm_(x, weight.T)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        to_addend = None if not needed[2] else grad if ctx.is_total else grad.sum(0)
        return grad.mm(weight) if needed[0] else None, weight_gradient(grad, x), to_addend, None


_apply = bare_apply(_Linear)
