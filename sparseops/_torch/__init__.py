"""The public functions as `torch.library` operators, for calls that PyTorch differentiates, traces or casts.

An operator runs the same checks and kernels as any other call. Its gradient is written in these operators too, so it
can be compiled, and differentiated again.
"""

from sparseops._torch.calls import (
    attention,
    edge_softmax,
    elementwise,
    gsddmm,
    gspmm,
    masked_matmul,
    own_values,
    product,
)

__all__ = ["attention", "edge_softmax", "elementwise", "gsddmm", "gspmm", "masked_matmul", "own_values", "product"]
