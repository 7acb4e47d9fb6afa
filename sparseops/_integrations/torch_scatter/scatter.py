"""The scatter functions, which take an index in any order."""

from torch import Tensor

from sparseops._integrations.torch_scatter.extremes import with_argmax, without_argmax
from sparseops._integrations.torch_scatter.layout import axis_of
from sparseops._integrations.torch_scatter.sums import add_into, averaged, multiplied, summed


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce the elements of a tensor in groups along one axis: each goes to the place that `index` names.

    Parameters
    ----------
    src : Tensor
    index : Tensor of int64 or int32
        In any order. A 1-D one lies along `dim`. Any other lines up with the leading axes of `src`, and broadcasts.
    dim : int
    out : Tensor, optional
        Each group starts from its value here, and the result is written to it.
    dim_size : int, optional
        The number of groups if there is no `out`; by default the largest index plus 1.
    reduce : {"sum", "add", "mul", "mean", "min", "max"}
        An empty group gives 0, or 1 for "mul".

    Returns
    -------
    Tensor
        Of the dtype and shape of `src`, with the groups along `dim`.

    Examples
    --------
    >>> import torch
    >>> from sparseops.torch_scatter import scatter
    >>> src, index = torch.tensor([[1.0, 2, 4], [8, 16, 32]]), torch.tensor([2, 0, 2])
    >>> scatter(src, index, dim=1, reduce="mean").tolist()
    [[2.0, 0.0, 2.5], [16.0, 0.0, 20.0]]
    """
    if reduce == "sum" or reduce == "add":
        return scatter_sum(src, index, dim, out, dim_size)
    if reduce == "mean":
        return scatter_mean(src, index, dim, out, dim_size)
    if reduce == "max" or reduce == "min":
        return without_argmax(src, index, axis_of(src, dim), out, dim_size, reduce)
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    raise ValueError(f"reduce must be 'sum', 'add', 'mul', 'mean', 'min' or 'max', but it is '{reduce}'")


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`scatter` with ``reduce="sum"``. It is also called `scatter_add`."""
    axis = axis_of(src, dim)
    return summed(src, index, axis, dim_size) if out is None else add_into(out, src, index, axis)


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`scatter` with ``reduce="mul"``. A factor of 0 gets no gradient."""
    return multiplied(src, index, axis_of(src, dim), out, dim_size)


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`scatter` with ``reduce="mean"``. Integers are rounded down. `out` is added to the sum, but is not counted."""
    return averaged(src, index, axis_of(src, dim), out, dim_size, "floor")


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The minimum of each group and its place along `dim`, by the rules of `scatter_max`."""
    return with_argmax(src, index, axis_of(src, dim), out, dim_size, "min")


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The maximum of each group, and the first place along `dim` that attains it. The arguments are as for `scatter`.

    NaN is ignored. The place is ``src.size(dim)`` where no element beats `out`. Without `out` that holds for a group
    with nothing above the dtype's lowest finite number, which gives 0.

    Examples
    --------
    >>> import torch
    >>> from sparseops.torch_scatter import scatter_max
    >>> largest, places = scatter_max(torch.tensor([1, 2, 4]), torch.tensor([2, 0, 2]))
    >>> largest.tolist(), places.tolist()
    ([2, 0, 4], [1, 3, 2])
    """
    return with_argmax(src, index, axis_of(src, dim), out, dim_size, "max")


scatter_add = scatter_sum
