"""The forms of an attention's mask: checked, shared by all heads and items, or cut to its causal part."""

import sys
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from sparseops._adapters.registry import Parts
from sparseops._adapters.torch import TORCH
from sparseops._backends.layout import to_host
from sparseops._core.broadcast import Shape, broadcast_shape
from sparseops._core.tracking import opaque
from sparseops._sparse.checks import checked_pattern
from sparseops._sparse.matrix import refuse_batch
from sparseops._sparse.pattern import AnyPattern, Entries, Pattern

# The causal part of each prepared mask: by the mask's entries, and then by whether it is transposed.
_causal_parts: WeakKeyDictionary[Entries, dict[bool, Pattern]] = WeakKeyDictionary()


def checked_mask(mask: Any, scores: Shape) -> Tensor:
    """A dense mask, expanded to a row for each query and a column for each key. `scores` is the shape of the scores."""
    if not isinstance(mask, Tensor):
        refuse_batch(mask, "attn_mask")
        raise TypeError(f"attn_mask must be a sparse matrix, a tensor or None, but it is a {type(mask).__name__}")
    if mask.dtype != torch.bool and not mask.is_floating_point():
        raise TypeError(f"attn_mask must be a sparse matrix or hold bools or floats, but it has dtype {mask.dtype}")
    shape = (*(1,) * (mask.ndim - len(scores)), *scores)
    if broadcast_shape(tuple(mask.shape), shape) != shape:
        raise ValueError(
            f"attn_mask must have a row for each query and a column for each key, {scores[-2:]}, and broadcast to "
            f"{scores}, but it has shape {tuple(mask.shape)}"
        )
    leading = mask.shape[:-2][max(mask.ndim - len(scores), 0) :]
    return mask.expand(*mask.shape[:-2], *scores[-2:]).reshape(*leading, *scores[-2:])


def plain_mask(mask: Any, device: torch.device) -> Any:
    """The mask, with bools in place of one of PyTorch's `CausalBias`, which is a tensor whose elements mean nothing."""
    causal_bias: Any = getattr(sys.modules.get("torch.nn.attention.bias"), "CausalBias", ())
    if not isinstance(mask, causal_bias):
        return mask
    offset = mask.seq_len_kv - mask.seq_len_q if mask.variant.name == "LOWER_RIGHT" else 0
    return torch.ones(mask.seq_len_q, mask.seq_len_kv, dtype=torch.bool, device=device).tril(offset)


def shared_part(mask: Tensor) -> Tensor | None:
    """The 2-D mask that all heads and items have; None if they differ, or may."""
    leading = mask.shape[:-2]
    if 0 in leading:
        return None
    first = mask[(0,) * len(leading)]
    if all(size == 1 for size in leading):
        return first
    if TORCH.is_traced(mask) or TORCH.needs_gradient(mask):
        return None
    is_expanded = all(size == 1 or step == 0 for size, step in zip(leading, mask.stride(), strict=False))
    return first if is_expanded or (mask.is_cpu and mask.equal(first.expand_as(mask))) else None


def causal_part(mask: Tensor) -> Tensor:
    """A dense mask without the keys that come after their query."""
    later = torch.ones(mask.shape[-2:], dtype=torch.bool, device=mask.device).triu(1)
    return mask.masked_fill(later, -torch.inf if mask.is_floating_point() else False)


@opaque
def causal_pattern(mask: AnyPattern) -> Pattern:
    """`causal_part` for a sparse mask. The result is cached for as long as the mask lives."""
    pattern = mask.resolve()
    parts = _causal_parts.setdefault(pattern.entries, {})
    if pattern.transposed not in parts:
        queries, keys = (to_host(pattern.ids(axis)) for axis in (0, 1))
        is_kept = keys <= queries
        part = checked_pattern(Parts("coo", queries[is_kept], keys[is_kept], None, pattern.shape))
        parts[pattern.transposed] = part if part.device == pattern.device else part.moved(pattern.device)
    return parts[pattern.transposed]
