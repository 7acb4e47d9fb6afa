"""GAT's features and scores: a linear map, and each head's dot product of its result with a vector."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sparseops._integrations.pyg.dense import weight_gradient
from sparseops._integrations.pyg.inspection import is_plain_linear
from sparseops._integrations.pyg.lazy import bare_apply, is_followed


def features_and_scores(part: Any, x: Tensor, *vectors: Tensor) -> Sequence[Tensor]:
    """part(x) as (n, heads, width), and then its (n, heads, 1) dot products with each (1, heads, width) vector.

    The gradient of the features is written to, so they must go to one of our kernels and nowhere else.
    """
    if is_followed() or not is_plain_linear(part, x) or part.bias is not None:
        features = part(x).view(-1, *vectors[0].shape[1:])
        return features, *[(features * vector).sum(2, keepdim=True) for vector in vectors]
    return _apply(x, part.weight, *vectors)


def scores_alone(part: Any, x: Tensor, vector: Tensor) -> Tensor:
    """The (n, heads, 1) dot products of part(x) with a (1, heads, width) vector.

    For a plain `Linear` with no bias, part(x) is never formed.
    """
    if not is_plain_linear(part, x) or part.bias is not None:
        return features_and_scores(part, x, vector)[1]
    rows = vector.transpose(0, 1) @ part.weight.unflatten(0, (vector.shape[1], -1))
    return (x @ rows.squeeze(1).T).unsqueeze(2)


class _Scored(torch.autograd.Function):  # type: ignore[misc]
    """`features_and_scores` as one step of autograd in place of a dozen, with no temporary of the features' size."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
        rows, ctx.blocks = x.mm(weight.T), _blocks(vectors)
        features = rows.view(-1, *vectors[0].shape[1:])
        ctx.save_for_backward(x, weight, features, *vectors)
        return features, *[rows.mm(each).unsqueeze(2) for each in ctx.blocks.mT]

    @staticmethod
    def backward(ctx: Any, to_features: Tensor, *to_scores: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, features, *vectors = ctx.saved_tensors
        (_, heads, width), needed, grad = features.shape, ctx.needs_input_grad, torch.cat(to_scores, 1).squeeze(2)
        to_rows = to_features.reshape(-1, heads * width)
        if torch.is_grad_enabled() or is_followed():
            to_rows = to_rows.addmm(grad, _blocks(vectors).flatten(0, 1))
        else:
            to_rows.addmm_(grad, ctx.blocks.flatten(0, 1))
        to_blocks = grad.t().mm(features.flatten(1)).view(-1, heads, heads, width)
        to_vectors = to_blocks.diagonal(0, 1, 2).transpose(1, 2).chunk(len(vectors))
        to_x = to_rows.mm(weight) if needed[0] else None
        return to_x, weight_gradient(to_rows, x) if needed[1] else None, *to_vectors


def _blocks(vectors: Sequence[Tensor]) -> Tensor:
    """For each vector, a (heads, heads * width) matrix that has one head's part of it in each row."""
    return torch.cat(vectors).mT.diag_embed(0, 1, 2).flatten(2)


_apply = bare_apply(_Scored)
