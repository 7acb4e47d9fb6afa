"""Sums, means and products of groups, and the gather that is the transpose of a sum. A `dim` here is never negative."""

import torch
from torch import Tensor

from sparseops._integrations.torch_scatter import kernels
from sparseops._integrations.torch_scatter.layout import (
    aligned,
    as_int64,
    expanded,
    fits,
    group_count,
    resized,
    size_of_out,
)


def widened(src: Tensor) -> Tensor:
    """`src` in the dtype to compute in: float32 for half precision, so that a result is rounded once."""
    return src.float() if src.dtype == torch.float16 or src.dtype == torch.bfloat16 else src


def summed(src: Tensor, index: Tensor, dim: int, size: int | None) -> Tensor:
    if not torch.jit.is_scripting():
        totals = kernels.scatter(src, index, dim, size, "sum")
        if totals is not None:
            return totals
    return _wide_sums(src, index, dim, size).to(src.dtype)


def _wide_sums(src: Tensor, index: Tensor, dim: int, size: int | None) -> Tensor:
    shape, terms = resized(src, dim, group_count(index, size)), widened(src)
    return terms.new_zeros(shape).scatter_add_(dim, expanded(index, src, dim), terms)


def add_into(out: Tensor, src: Tensor, index: Tensor, dim: int) -> Tensor:
    """Add each group's sum to `out`. A few terms are added in place, without a pass over all of a large `out`."""
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips a branch only on this test alone.
        if fits(out, src, dim) and out.numel() <= src.numel():
            totals = kernels.scatter(src, index, dim, out.size(dim), "sum")
            if totals is not None:
                return out.add_(totals)
    return out.scatter_add_(dim, expanded(index, src, dim), src)


def group_sizes(src: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    """The number of elements in each group, or 1 for none, as int64 that broadcasts against the groups."""
    targets = aligned(as_int64(index), src, dim)
    targets = targets.expand(resized(targets, dim, src.size(dim)))
    counts = targets.new_zeros(resized(targets, dim, size))
    return counts.scatter_add_(dim, targets, targets.new_ones([]).expand_as(targets)).clamp(min=1)


def averaged(src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, rounding: str) -> Tensor:
    """Each group's mean, where `out` is added to the sum first. Integers are rounded by "floor" or "trunc"."""
    if out is not None:
        totals = add_into(out, src, index, dim)
    elif not src.is_floating_point():
        totals = summed(src, index, dim, size)
    else:
        if not torch.jit.is_scripting():
            means = kernels.scatter(src, index, dim, size, "mean")
            if means is not None:
                return means
        totals = _wide_sums(src, index, dim, size)
    counts = group_sizes(src, index, dim, totals.size(dim))
    if src.is_floating_point() or src.is_complex():
        return totals.div_(counts.to(widened(src.new_empty([0])).dtype)).to(src.dtype)
    return totals.div_(counts, rounding_mode=rounding)


def multiplied(src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None) -> Tensor:
    """Each group's product, times `out`. As in torch_scatter, neither `out` nor a factor of 0 gets a gradient."""
    factors, targets = widened(src), expanded(index, src, dim)
    if factors.requires_grad:
        factors = torch.where(factors == 0, factors.detach(), factors)
    if out is not None:
        size_of_out(out, src, dim)
        return out.copy_(widened(out.detach().clone()).scatter_reduce(dim, targets, factors, "prod"))
    shape = resized(src, dim, group_count(index, size))
    starts = factors.new_full(shape, 1 if src.numel() > 0 else 0)
    return starts.scatter_reduce(dim, targets, factors, "prod").to(src.dtype)


def gathered(groups: Tensor, index: Tensor, dim: int) -> Tensor:
    """For each element of the index, the value of its group."""
    if not torch.jit.is_scripting():
        rows = kernels.gather(groups, index, dim)
        if rows is not None:
            return rows
    sources = as_int64(index)
    if index.dim() == 1:
        return groups.index_select(dim, sources)
    sources = aligned(sources, groups, dim)
    return groups.gather(dim, sources.expand(resized(groups, dim, sources.size(dim))))
