"""Products with a matrix that has no gradient, at the least cost for each call. On a small batch that is most of it."""

from typing import Any

import torch
from torch import Tensor

from sparseops._adapters.torch import TORCH
from sparseops._adapters.torch_private import is_in_forward_mode
from sparseops._backends.cpu.products import scatter
from sparseops._backends.cpu.runtime import empty
from sparseops._backends.layout import contiguous
from sparseops._ops.call import call, execute
from sparseops._ops.products import MATMUL
from sparseops._sparse.pattern import Pattern
from sparseops._sparse.values import Owned

# With fewer multiplications, grouping the edges and planning a product take longer than adding them as they come.
_WORTH_PREPARING = 1 << 18


def constant_product(pattern: Pattern, values: Owned | None, x: Tensor) -> Tensor:
    """matrix @ x on the CPU. The quick way checks nothing, and a hook may have made anything of `x`."""
    fits = x.ndim == 2 and x.shape[0] == pattern.shape[1] and x.dtype in (torch.float32, torch.float64)
    if not fits or TORCH.is_traced(x) or is_in_forward_mode():
        return call(MATMUL, (pattern,), (values, x))
    return _apply(pattern, values, x)


class _Product(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, values: Owned | None, x: Tensor) -> Tensor:
        ctx.matrix = pattern, values
        rows = x.numpy(force=True)
        if not 0 < pattern.nnz * rows.shape[1] < _WORTH_PREPARING:
            return execute(MATMUL, (pattern,), (values, rows), (), None, TORCH).contiguous()
        out = empty((pattern.shape[0], rows.shape[1]), rows.dtype)
        on_host: Any = pattern.ids(0), pattern.ids(1), values and values.array, contiguous(rows, rows.dtype)
        targets, sources, weights, rows = on_host
        scatter(targets, sources, False, weights, rows, out, None)
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        pattern, values = ctx.matrix
        return None, None, constant_product(pattern.T, values, grad)


# Without the Python layer of `Function.apply`, which only serves `torch.func`.
_apply = super(torch.autograd.Function, _Product).apply
