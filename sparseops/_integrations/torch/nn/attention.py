"""PyTorch's attention, at the cost of the mask's entries alone."""

from math import lcm

import torch
from torch import Tensor

from sparseops._core.broadcast import broadcast_shape
from sparseops._ops.call import call
from sparseops._ops.masked_attention import MASKED_ATTENTION
from sparseops._ops.operation import real_number
from sparseops._sparse.matrix import SparseLike, as_pattern, is_sparse


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: SparseLike | Tensor,
    dropout_p: float = 0.0,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Compute ``torch.nn.functional.scaled_dot_product_attention`` only where a mask allows it.

    **The mask's rows are queries**, as in PyTorch. Nothing is stored for each of its entries, in either pass.

    Parameters
    ----------
    query : floating tensor, (..., heads, queries, d)
    key : floating tensor, (..., heads, keys, d)
    value : floating tensor, (..., heads, keys, width)
        The axes before the last two broadcast, and may be left out.
    attn_mask : sparse matrix or bool tensor, (queries, keys)
        Shared by all heads and items. A query attends where a sparse matrix has an entry, whatever its value; one
        from `sparseops.asparse` is prepared only once. A bool tensor may have any shape that broadcasts to
        ``(1, ..., 1, queries, keys)``.
    dropout_p : float
        The chance that a weight is dropped. The choice is seeded from PyTorch's generator.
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
    for name, operand in (("query", query), ("key", key), ("value", value)):
        if not isinstance(operand, Tensor):
            raise TypeError(f"{name} must be a tensor, but it is a {type(operand).__name__}")
        if operand.ndim < 2:
            raise ValueError(f"{name} must be (..., length, width), but it has shape {tuple(operand.shape)}")
    options = None if scale is None else real_number(scale, "scale"), real_number(dropout_p, "dropout_p")
    rank = max(query.ndim, key.ndim, value.ndim)
    operands = _broadcast(query, key, value, enable_gqa)
    seed = torch.randint(2**63 - 1, (), device=query.device) if dropout_p > 0 else None
    if is_sparse(attn_mask):
        out, _ = call(MASKED_ATTENTION.sparse, (as_pattern(attn_mask, "attn_mask"),), (*operands, seed), options)
    else:
        mask = _dense_mask(attn_mask, query.shape[-2], key.shape[-2])
        out, _ = call(MASKED_ATTENTION.dense, (), (mask, *operands, seed), options)
    return out if rank > 2 else out[0]


def _broadcast(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> list[Tensor]:
    """Views with the same batch axes and an axis of heads, of which key and value have equally many."""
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


def _dense_mask(mask: object, queries: int, keys: int) -> Tensor:
    if not isinstance(mask, Tensor):
        raise TypeError(f"attn_mask must be a sparse matrix or a bool tensor, but it is a {type(mask).__name__}")
    shape = (*(1,) * (mask.ndim - 2), queries, keys)
    if broadcast_shape(tuple(mask.shape), shape) != shape:
        raise ValueError(
            f"attn_mask must have a row for each query and a column for each key, {(queries, keys)}, and be the same "
            f"for all heads and items, but it has shape {tuple(mask.shape)}"
        )
    return mask.expand(shape).reshape(queries, keys)
