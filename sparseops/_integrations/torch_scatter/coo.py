"""The segment and gather functions that take a sorted index. The reductions are scatters along its last axis."""

from torch import Tensor

from sparseops._integrations.torch_scatter.extremes import with_argmax, without_argmax
from sparseops._integrations.torch_scatter.layout import last_axis, size_of_out
from sparseops._integrations.torch_scatter.scatter import scatter_sum
from sparseops._integrations.torch_scatter.sums import averaged, gathered


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce the runs of elements that share an index.

    Parameters
    ----------
    src : Tensor
    index : Tensor of int64 or int32
        It broadcasts to the leading axes of `src`, and is sorted along its last, which is the one that is reduced.
    out, dim_size : optional
        As for `scatter`.
    reduce : {"sum", "add", "mean", "min", "max"}

    Examples
    --------
    >>> import torch
    >>> from sparseops.torch_scatter import segment_coo
    >>> segment_coo(torch.tensor([1, 2, 4]), torch.tensor([0, 0, 2])).tolist()
    [3, 0, 4]
    """
    if reduce == "sum" or reduce == "add":
        return segment_sum_coo(src, index, out, dim_size)
    if reduce == "mean":
        return segment_mean_coo(src, index, out, dim_size)
    if reduce == "max" or reduce == "min":
        return without_argmax(src, index, last_axis(index, src), out, dim_size, reduce)
    raise ValueError(f"reduce must be 'sum', 'add', 'mean', 'min' or 'max', but it is '{reduce}'")


def segment_sum_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """`segment_coo` with ``reduce="sum"``. It is also called `segment_add_coo`."""
    return scatter_sum(src, index, last_axis(index, src), out, dim_size)


def segment_mean_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """`segment_coo` with ``reduce="mean"``. Integers are rounded towards zero."""
    return averaged(src, index, last_axis(index, src), out, dim_size, "trunc")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter_min` along the last axis of a sorted index."""
    return with_argmax(src, index, last_axis(index, src), out, dim_size, "min")


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter_max` along the last axis of a sorted index."""
    return with_argmax(src, index, last_axis(index, src), out, dim_size, "max")


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Give each element of the index the value of its segment: the transpose of `segment_sum_coo`.

    Examples
    --------
    >>> import torch
    >>> from sparseops.torch_scatter import gather_coo
    >>> gather_coo(torch.tensor([1, 2, 4]), torch.tensor([0, 0, 2])).tolist()
    [1, 1, 4]
    """
    dim = last_axis(index, src)
    if out is None:
        return gathered(src, index, dim)
    if size_of_out(out, src, dim) != index.size(dim):
        raise RuntimeError(f"out must have size {index.size(dim)} along axis {dim}, but its shape is {out.shape}")
    return out.copy_(gathered(src, index, dim))


segment_add_coo = segment_sum_coo
