"""The functions of ``torch_scatter.composite``, each of which is made of several scatters."""

import torch
from torch import Tensor

from sparseops._integrations.torch_scatter import kernels
from sparseops._integrations.torch_scatter.extremes import extremes_and_argmax, without_argmax
from sparseops._integrations.torch_scatter.layout import axis_of, size_of_out
from sparseops._integrations.torch_scatter.sums import gathered, group_sizes, summed, widened


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    """A softmax within each group, in the shape of `src`. A group of only ``-inf`` gives NaN.

    Examples
    --------
    >>> import torch
    >>> from sparseops.torch_scatter import scatter_softmax
    >>> scatter_softmax(torch.tensor([3.0, 7.0, 3.0]), torch.tensor([1, 0, 1])).tolist()
    [0.5, 1.0, 0.5]
    """
    axis = _float_axis(src, dim, "scatter_softmax")
    if not torch.jit.is_scripting():
        weights = kernels.softmax(src, index, axis, dim_size)
        if weights is not None:
            return weights
    peaks = without_argmax(src.detach(), index, axis, None, dim_size, "max")
    terms = (widened(src) - gathered(peaks, index, axis)).exp_()
    return (terms / gathered(summed(terms, index, axis, peaks.size(axis)), index, axis)).to(src.dtype)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`, with `eps` added to each group's sum of exponentials."""
    axis, logits = _float_axis(src, dim, "scatter_log_softmax"), widened(src)
    peaks = widened(without_argmax(src, index, axis, None, dim_size, "max"))
    shifted = logits - gathered(peaks, index, axis)
    totals = summed(shifted.exp(), index, axis, peaks.size(axis))
    return (shifted - gathered((totals + eps).log(), index, axis)).to(src.dtype)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """The logarithm of each group's sum of exponentials. `out` is one more element of each group that has any.

    NaN is ignored, and a group with nothing above ``-inf`` gives 0.

    Examples
    --------
    >>> import torch
    >>> from sparseops.torch_scatter import scatter_logsumexp
    >>> scatter_logsumexp(torch.tensor([1000.0, -1000.0, 3.0]), torch.tensor([0, 0, 2])).tolist()
    [1000.0, 0.0, 3.0]
    """
    axis, logits = _float_axis(src, dim, "scatter_logsumexp"), widened(src)
    peaks, argmax, _ = extremes_and_argmax(logits, index, axis, _size(src, axis, out, dim_size), "max")
    peaks = peaks.masked_fill(argmax == src.size(axis), float("-inf"))
    shifted = logits - gathered(peaks, index, axis)
    totals = summed(shifted.masked_fill(shifted.isnan(), float("-inf")).exp_(), index, axis, peaks.size(axis))
    if out is not None:
        totals = totals + (out - peaks).exp()
    result = ((totals + eps).log() + peaks).to(src.dtype).nan_to_num(neginf=0.0)
    return result if out is None else out.copy_(result)


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Each group's standard deviation, with 1e-6 added to the divisor.

    The squared deviations are added to `out`, which keeps their sums: the result is always a new tensor.

    Examples
    --------
    >>> import torch
    >>> from sparseops.torch_scatter import scatter_std
    >>> scatter_std(torch.tensor([1.0, 3.0, 5.0, 9.0]), torch.tensor([0, 0, 0, 1])).round(decimals=4).tolist()
    [2.0, 0.0]
    """
    axis, values = axis_of(src, dim), widened(src)
    totals = summed(values, index, axis, _size(src, axis, out, dim_size))
    counts = group_sizes(src, index, axis, totals.size(axis))
    deviations = values - gathered(totals / counts, index, axis)
    squares = summed(deviations * deviations, index, axis, totals.size(axis))
    if out is not None:
        squares = out.add_(squares)
    divisors = ((counts - 1).clamp(min=1) if unbiased else counts).to(deviations.dtype) + 1e-6
    result = (squares / divisors).sqrt()
    return result.to(src.dtype) if src.is_floating_point() else result


def _float_axis(src: Tensor, dim: int, function: str) -> int:
    if not src.is_floating_point():
        raise ValueError(f"{function} needs src to have a floating point dtype")
    return axis_of(src, dim)


def _size(src: Tensor, dim: int, out: Tensor | None, dim_size: int | None) -> int | None:
    return dim_size if out is None else size_of_out(out, src, dim)
