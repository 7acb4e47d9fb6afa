"""PyTorch's attention, at the cost of the mask's entries alone."""

from math import lcm
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sparseops._adapters.torch import TORCH
from sparseops._api.graph import attention, edge_softmax, gsddmm, gspmm
from sparseops._api.matrix import COO
from sparseops._core.broadcast import broadcast_shape
from sparseops._integrations.torch.nn.masks import causal_part, causal_pattern, checked_mask, plain_mask, shared_part
from sparseops._integrations.torch.routes import autocast_dtype
from sparseops._ops.call import call
from sparseops._ops.gradients.attention import scale_for
from sparseops._ops.masked_attention import MASKED_ATTENTION
from sparseops._ops.operation import real_number
from sparseops._sparse.matrix import SparseLike, as_pattern, is_sparse

# PyTorch's function is looked up at import, since a program may later put ours in its place.
_dense_attention: Any = functional.scaled_dot_product_attention
# Under an additive mask we compute the scores one by one. That beats dense products up to this share of all pairs.
_SPARSE_BIAS_SHARE = 1 / 16


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: SparseLike | Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Compute ``torch.nn.functional.scaled_dot_product_attention`` only where a mask allows it.

    **The mask's rows are queries**, as in PyTorch. A call goes to PyTorch's own function if it has no mask, or a
    dense one that differs among heads or items or is on neither the CPU nor a CUDA device.

    Parameters
    ----------
    query : floating tensor, (..., heads, queries, d)
    key : floating tensor, (..., heads, keys, d)
    value : floating tensor, (..., heads, keys, width)
        The axes before the last two broadcast, and may be left out.
    attn_mask : sparse matrix (queries, keys), or tensor that broadcasts to (..., heads, queries, keys), optional
        A query attends where a sparse matrix has an entry, whatever its value; one from `sparseops.asparse` is prepared
        only once. It attends where a bool tensor is true. A floating tensor is added to the scores, and its ``-inf``
        are absent. PyTorch's ``causal_upper_left`` and ``causal_lower_right`` are masks too.
    dropout_p : float
        The chance that a weight is dropped. The choice is seeded from PyTorch's generator.
    is_causal : bool
        Lets query ``i`` attend only to the keys up to ``i``, of those that the mask allows.
    scale : float, optional
        ``1 / sqrt(d)`` by default.
    enable_gqa : bool
        Lets `key` and `value` have fewer heads, each of which serves a run of the heads of `query`.

    Returns
    -------
    tensor, (..., heads, queries, width)
        A query with no key gives 0. A key that it does not attend to has no effect on it, even if that holds NaN.

    Examples
    --------
    >>> import torch
    >>> from sparseops.nn import scaled_dot_product_attention
    >>> causal = torch.ones(3, 3, dtype=torch.bool).tril()
    >>> x = torch.zeros(3, 1)
    >>> scaled_dot_product_attention(x, x, torch.tensor([[2.0], [4.0], [6.0]]), causal).flatten()
    tensor([2., 3., 4.])
    """
    if attn_mask is None:
        return _dense_attention(query, key, value, None, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
    for name, operand in (("query", query), ("key", key), ("value", value)):
        if not isinstance(operand, Tensor):
            raise TypeError(f"{name} must be a tensor, but it is a {type(operand).__name__}")
        if operand.ndim < 2:
            raise ValueError(f"{name} must be (..., length, width), but it has shape {tuple(operand.shape)}")
    if not isinstance(is_causal, bool):
        raise TypeError(f"is_causal must be a bool, but it is a {type(is_causal).__name__}")
    scale, dropout_p = None if scale is None else _number(scale, "scale"), _number(dropout_p, "dropout_p")
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"dropout_p must be from 0 to 1, but it is {dropout_p}")
    operands, attn_mask = _broadcast(query, key, value, enable_gqa), plain_mask(attn_mask, query.device)
    if is_sparse(attn_mask):
        pattern = as_pattern(attn_mask, "attn_mask")
        pattern = causal_pattern(pattern) if is_causal else pattern
        out, _ = call(MASKED_ATTENTION.sparse, (pattern,), (*operands, _seed(query, dropout_p)), (scale, dropout_p))
    else:
        mask = checked_mask(attn_mask, (*operands[0].shape[:-1], key.shape[-2]))
        shared = shared_part(mask) if mask.is_cpu or mask.is_cuda else None
        if is_causal:
            mask = causal_part(mask if shared is None else shared)
            shared = None if shared is None else mask
        out = None if shared is None else _under_shared_mask(operands, shared, scale, dropout_p)
        if out is None:
            if mask.is_floating_point() and not (mask.dtype == torch.float32 and query.element_size() == 2):
                mask = mask.to(query.dtype)
            out = _dense_attention(*operands, mask, dropout_p, scale=scale, enable_gqa=True)
    return out if max(query.ndim, key.ndim, value.ndim) > 2 else out[0]


def _number(value: Any, name: str) -> float:
    """An option as a float. PyTorch also takes a tensor with no axes and no gradient, or a tracer's symbol."""
    is_scalar = isinstance(value, Tensor) and value.ndim == 0 and not TORCH.is_trainable(value)
    return real_number(float(value) if is_scalar or isinstance(value, torch.SymFloat) else value, name)


def _seed(query: Tensor, dropout_p: float) -> Tensor | None:
    return torch.randint(2**63 - 1, (), device=query.device) if dropout_p > 0 else None


def _under_shared_mask(operands: list[Tensor], mask: Tensor, scale: float | None, dropout_p: float) -> Tensor | None:
    """The result under a dense 2-D mask. None if PyTorch's function gives that sooner, or a tracer needs it."""
    if mask.is_floating_point():
        if any(map(TORCH.is_traced, (mask, *operands))):
            return None
        allowed = mask != -torch.inf
        if TORCH.needs_gradient(mask) or mask.count_nonzero() + allowed.count_nonzero() > mask.numel():
            # In dense products, NaN or infinity in an absent key would reach the result.
            is_dense = allowed.count_nonzero() > _SPARSE_BIAS_SHARE * mask.numel()
            if is_dense and all(each.detach().sum(dtype=torch.float32).isfinite() for each in operands):
                return None
            return _with_bias(operands, mask, allowed, scale, dropout_p)
        mask = allowed
    return call(MASKED_ATTENTION.dense, (), (mask, *operands, _seed(operands[0], dropout_p)), (scale, dropout_p))[0]


def _with_bias(operands: list[Tensor], mask: Tensor, allowed: Tensor, scale: float | None, dropout_p: float) -> Tensor:
    """Attention under an additive mask, on the graph from keys to the queries that attend to them."""
    (queries, keys), leading = allowed.nonzero(as_tuple=True), operands[0].shape[:-2]
    graph, bias = COO(keys, queries, shape=(mask.shape[1], mask.shape[0])), mask[queries, keys]
    query, key, value = (_as_node_features(each, leading[-1]) for each in operands)
    if dropout_p == 0:
        out = attention(graph, query, key, value, scale=scale, bias=bias)
    else:
        scores = gsddmm(graph, "dot", key, query) * scale_for(scale, query.shape[-1]) + bias[:, None, None]
        out = gspmm(graph, "mul", "sum", value, functional.dropout(edge_softmax(graph, scores), dropout_p))
    if bias.dtype != query.dtype and out.dtype != autocast_dtype(query):
        out = out.to(query.dtype)
    return out.transpose(0, 1).contiguous().view(*leading, *out.shape[::2])


def _as_node_features(operand: Tensor, heads: int) -> Tensor:
    """Rearrange (..., own heads, length, width) as node features, (length, batch items * heads, width)."""
    if operand.shape[-3] != heads:
        operand = operand.repeat_interleave(heads // operand.shape[-3], -3)
    return operand.flatten(0, -3).transpose(0, 1)


def _broadcast(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> list[Tensor]:
    """The operands with the same batch axes, and an axis of heads. Key and value get equally many heads."""
    shapes = tuple(query.shape), tuple(key.shape), tuple(value.shape)
    batch = broadcast_shape(shapes[0][:-3], shapes[1][:-3])
    batch = None if batch is None else broadcast_shape(batch, shapes[2][:-3])
    if batch is None:
        raise ValueError(f"the batch axes of query, key and value must broadcast, but their shapes are {shapes}")
    counts = [shape[-3] if len(shape) > 2 else 1 for shape in shapes]
    heads, key_heads, value_heads = counts
    shared = value_heads if key_heads == 1 else key_heads
    if heads == 1 and not enable_gqa:
        heads = shared
    for name, count in (("key", key_heads), ("value", value_heads)):
        if count != 1 and count != heads and not (enable_gqa and count and heads % count == 0):
            raise ValueError(
                f"{name} must have 1 or {heads} heads, or with enable_gqa a divisor of that, but it has {count}"
            )
    if value_heads != 1 and value_heads != shared:
        shared = lcm(key_heads, value_heads)
        key, value = key.repeat_interleave(shared // key_heads, -3), value.repeat_interleave(shared // value_heads, -3)
    return [_expanded(each, (*batch, count)) for each, count in ((query, heads), (key, shared), (value, shared))]


def _expanded(tensor: Tensor, leading: tuple[int, ...]) -> Tensor:
    return tensor if tensor.shape[:-2] == leading else tensor.expand(*leading, -1, -1)
