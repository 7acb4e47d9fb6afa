"""The minimum or maximum of each group, as `reduce` says. A `dim` here is never negative.

torch_scatter starts each group at the dtype's *limit*, which for a maximum is its lowest finite number, and takes an
element only if that is strictly better. So a NaN never wins, the first of a tie does, and a group with nothing better
than the limit counts as empty: it gives 0, and its argmax is the length of the axis.
"""

import torch
from torch import Tensor

from sparseops._integrations.torch_scatter import kernels
from sparseops._integrations.torch_scatter.layout import aligned, expanded, group_count, resized, size_of_out


def worst_of(src: Tensor, reduce: str) -> Tensor:
    """A scalar of the dtype of `src` that beats no other. Its `nan_to_num` is the limit."""
    if src.dtype == torch.bool or src.is_complex():
        raise RuntimeError("a minimum or maximum needs src to hold floats or integers")
    if src.is_floating_point():
        return src.new_full([], float("-inf") if reduce == "max" else float("inf"))
    if src.dtype == torch.uint8:
        return src.new_full([], 0 if reduce == "max" else 255)
    half = 1 << (8 * src.element_size() - 2)  # TorchScript has no `iinfo`, and its own integers have 64 bits.
    return src.new_full([], -half - half if reduce == "max" else half - 1 + half)


def _beats(values: Tensor, others: Tensor, reduce: str) -> Tensor:
    return values > others if reduce == "max" else values < others


def _without_nan(src: Tensor, worst: Tensor) -> Tensor:
    return torch.where(src.isnan(), worst, src) if src.is_floating_point() else src


def _best(keys: Tensor, worst: Tensor, targets: Tensor, dim: int, size: int, reduce: str) -> Tensor:
    return worst.expand(resized(keys, dim, size)).scatter_reduce(dim, targets, keys, "a" + reduce)


def extremes_and_argmax(
    src: Tensor, index: Tensor, dim: int, size: int | None, reduce: str
) -> tuple[Tensor, Tensor, bool]:
    """Each group's extreme, with NaN as the worst value; its argmax; and whether all are known to beat the limit."""
    if not torch.jit.is_scripting():
        if torch.compiler.is_dynamo_compiling():  # Compiled code cannot look at the kernel's result for a NaN.
            src = _without_nan(src, worst_of(src, reduce))
        found = kernels.scatter_with_argmax(src, index, dim, size, reduce)
        if found is not None:
            return found
    worst, targets, length = worst_of(src, reduce), expanded(index, src, dim), src.size(dim)
    keys = _without_nan(src, worst)
    best = _best(keys.detach(), worst, targets, dim, group_count(index, size), reduce)
    places = aligned(torch.arange(length, device=src.device), src, dim)
    places = torch.where(keys == best.gather(dim, targets), places, length)
    argmax = places.new_full(best.shape, length).scatter_reduce(dim, targets, places, "amin")
    return torch.cat([keys, keys.new_zeros(resized(keys, dim, 1))], dim).gather(dim, argmax), argmax, False


def with_argmax(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, reduce: str
) -> tuple[Tensor, Tensor]:
    """The results of `scatter_max` or `scatter_min`. A group starts from `out`, if given, in place of the limit."""
    length = src.size(dim)
    if out is not None:
        values, argmax, _ = extremes_and_argmax(src, index, dim, size_of_out(out, src, dim), reduce)
        before = out.detach()
        wins = _beats(values, before, reduce) & (argmax < length)
        return out.copy_(torch.where(wins, values, before)), torch.where(wins, argmax, length)
    values, argmax, beat_limit = extremes_and_argmax(src, index, dim, size, reduce)
    if beat_limit:
        return values, argmax
    wins = _beats(values, worst_of(src, reduce).nan_to_num(), reduce)
    return torch.where(wins, values, 0), torch.where(wins, argmax, length)


def without_argmax(src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, reduce: str) -> Tensor:
    """The first result of `with_argmax`, which is found in fewer steps."""
    if out is None:
        if not torch.jit.is_scripting():
            values = kernels.scatter(src, index, dim, size, reduce)
            if values is not None:
                return values
            if torch.compiler.is_dynamo_compiling():
                return with_argmax(src, index, dim, out, size, reduce)[0]
        if not src.requires_grad:  # PyTorch would share a gradient among ties.
            worst, targets = worst_of(src, reduce), expanded(index, src, dim)
            best = _best(_without_nan(src, worst), worst, targets, dim, group_count(index, size), reduce)
            return torch.where(_beats(best, worst.nan_to_num(), reduce), best, 0)
    return with_argmax(src, index, dim, out, size, reduce)[0]
