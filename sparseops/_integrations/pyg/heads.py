"""GAT's scores of the nodes: the dot products of each head's features with that head's part of a vector."""

from typing import Any

import torch
from torch import Tensor

from sparseops._integrations.pyg.lazy import is_followed


def head_dots(features: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
    """The features, (n, heads, width), and then their (n, heads, 1) dot products with each (1, heads, width) vector.

    Use the features that are returned, whose gradient is then found in the same pass.
    """
    if is_followed():
        return features, *[(features * vector).sum(2, keepdim=True) for vector in vectors]
    return _apply(features, *vectors)


class _HeadDots(torch.autograd.Function):  # type: ignore[misc]
    """Products with block-diagonal matrices, in place of PyTorch's passes over a temporary of the features' size."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(features, *vectors)
        ctx.blocks, rows = _blocks(vectors), features.flatten(1)
        return features.view_as(features), *[rows.mm(each).unsqueeze(2) for each in ctx.blocks.mT]

    @staticmethod
    def backward(ctx: Any, to_features: Tensor, *to_dots: Tensor) -> tuple[Tensor, ...]:
        features, *vectors = ctx.saved_tensors
        blocks, (_, heads, width) = _blocks(vectors) if torch.is_grad_enabled() else ctx.blocks, features.shape
        grad = torch.cat(to_dots, 1).squeeze(2)
        to_blocks = grad.T.mm(features.flatten(1)).view(-1, heads, heads, width)
        to_rows = to_features.flatten(1).addmm(grad, blocks.flatten(0, 1))
        return to_rows.view_as(features), *to_blocks.diagonal(0, 1, 2).mT.split(1)


def _blocks(vectors: Any) -> Tensor:
    """For each vector, a (heads, heads * width) matrix that has one head's part of it in each row."""
    return torch.cat(vectors).mT.diag_embed(0, 1, 2).flatten(2)


# Without the Python layer of `Function.apply`, which only serves `torch.func`.
_apply = super(torch.autograd.Function, _HeadDots).apply
