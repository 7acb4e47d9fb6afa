"""The segment and gather functions that take an indptr.

Where no kernel reads the indptr itself, it becomes an index with two more groups: one for the elements before the first
segment, and one for those after the last.
"""

import torch
from torch import Tensor

from sparseops._integrations.torch_scatter import kernels
from sparseops._integrations.torch_scatter.extremes import extremes_and_argmax, worst_of
from sparseops._integrations.torch_scatter.layout import aligned, as_int64, last_axis, resized, size_of_out
from sparseops._integrations.torch_scatter.sums import averaged, gathered, summed, widened


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """Reduce the elements from ``indptr[..., j]`` up to ``indptr[..., j + 1]`` into place ``j``.

    Parameters
    ----------
    src : Tensor
    indptr : Tensor of int64 or int32
        Its last axis is the one that is reduced, and never decreases. The others broadcast to those of `src`.
    out : Tensor, optional
        Receives the result, whatever it held.
    reduce : {"sum", "add", "mean", "min", "max"}
        An empty segment gives 0.

    Examples
    --------
    >>> import torch
    >>> from sparseops.torch_scatter import segment_csr
    >>> segment_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2, 3]), reduce="max").tolist()
    [2, 0, 4]
    """
    if reduce not in ["sum", "add", "mean", "min", "max"]:
        raise ValueError(f"reduce must be 'sum', 'add', 'mean', 'min' or 'max', but it is '{reduce}'")
    dim = last_axis(indptr, src)
    return _written_to_out(_reduced(src, indptr, dim, "sum" if reduce == "add" else reduce), out, src, dim)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """`segment_csr` with ``reduce="sum"``. It is also called `segment_add_csr`."""
    return segment_csr(src, indptr, out, "sum")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """`segment_csr` with ``reduce="mean"``. Integers are rounded towards zero."""
    return segment_csr(src, indptr, out, "mean")


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The minimum of each segment and its place, by the rules of `segment_max_csr`."""
    dim = last_axis(indptr, src)
    values, argmin = _extremes(src, indptr, dim, "min")
    return _written_to_out(values, out, src, dim), argmin


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The maximum of each segment, and the first place that attains it: the axis's length, for an empty segment.

    NaN is ignored. In float32 and float64, a segment of only NaN and ``-inf`` gives the lowest finite number.
    """
    dim = last_axis(indptr, src)
    values, argmax = _extremes(src, indptr, dim, "max")
    return _written_to_out(values, out, src, dim), argmax


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeat each segment's value over its places: the transpose of `segment_sum_csr`.

    A place outside all segments keeps its value in `out`, or else is 0.

    Examples
    --------
    >>> import torch
    >>> from sparseops.torch_scatter import gather_csr
    >>> gather_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2, 3])).tolist()
    [1, 1, 4]
    """
    dim = last_axis(indptr, src)
    if src.numel() == 0:
        return src.narrow(dim, 0, 0).clone() if out is None else out
    if indptr.size(dim) != src.size(dim) + 1:
        raise RuntimeError(f"indptr must have size {src.size(dim) + 1} along axis {dim}, but it has {indptr.shape}")
    index = _as_index(indptr, int(indptr.flatten()[-1]) if out is None else size_of_out(out, src, dim))
    outside = src.new_zeros(resized(src, dim, 1))
    values = gathered(torch.cat([outside, src, outside], dim), index, dim)
    if out is None:
        return values
    is_inside = aligned((index > 0) & (index <= src.size(dim)), src, dim)
    return out.copy_(torch.where(is_inside, values, out.detach()))


def _as_index(indptr: Tensor, length: int) -> Tensor:
    """The indptr as an index for `length` elements. Group 0 is before the first segment, and group j + 1 segment j."""
    pointers = as_int64(indptr)
    if not torch.jit.is_scripting():
        kernels.require_rising(pointers)
    counts = pointers.new_zeros(resized(pointers, -1, length + 1))
    return counts.scatter_add_(-1, pointers, torch.ones_like(pointers)).narrow(-1, 0, length).cumsum(-1)


def _segments_of(groups: Tensor, dim: int) -> Tensor:
    """Drop the two outer groups that `_as_index` adds."""
    return groups.narrow(dim, 1, groups.size(dim) - 2).clone(memory_format=torch.contiguous_format)


def _reduced(src: Tensor, indptr: Tensor, dim: int, reduce: str) -> Tensor:
    if not torch.jit.is_scripting():
        values = kernels.segment(src, indptr, dim, reduce) if reduce != "mean" or src.is_floating_point() else None
        if values is not None:
            return values
    if reduce == "max" or reduce == "min":
        return _extremes(src, indptr, dim, reduce)[0]
    index, size = _as_index(indptr, src.size(dim)), max(indptr.size(dim), 1) + 1
    if reduce == "sum":
        return _segments_of(summed(src, index, dim, size), dim)
    return _segments_of(averaged(src, index, dim, None, size, "trunc"), dim)


def _extremes(src: Tensor, indptr: Tensor, dim: int, reduce: str) -> tuple[Tensor, Tensor]:
    if not torch.jit.is_scripting():
        found = kernels.segment_with_argmax(src, indptr, dim, reduce)
        if found is not None and found[2]:
            return found[0], found[1]
    index, size = _as_index(indptr, src.size(dim)), max(indptr.size(dim), 1) + 1
    values, argmax, beat_limit = extremes_and_argmax(src, index, dim, size, reduce)
    if not beat_limit:  # torch_scatter starts from the limit of float32 for half precision too.
        worst = widened(worst_of(src, reduce))
        values = torch.where(values == worst, worst.nan_to_num().to(src.dtype), values)
    return _segments_of(values, dim), _segments_of(argmax, dim)


def _written_to_out(values: Tensor, out: Tensor | None, src: Tensor, dim: int) -> Tensor:
    """The result, in `out` if there is one. As in torch_scatter, an empty `src` leaves that as it is."""
    if out is None:
        return values
    size = size_of_out(out, src, dim)
    if src.numel() == 0:
        return out
    if size != values.size(dim):
        raise RuntimeError(f"out must have size {values.size(dim)} along axis {dim}, but its shape is {out.shape}")
    return out.copy_(values)


segment_add_csr = segment_sum_csr
