"""Reductions over groups of rows. Nothing is prepared or kept, so the index may be new on each call."""

from typing import Any

from sparseops._adapters.dense import expects_backward
from sparseops._adapters.torch_tracing import is_symbol
from sparseops._backends.interface import EXTREMES, GROUP_REDUCTIONS
from sparseops._core.arrays import ArrayLike
from sparseops._ops.call import call
from sparseops._ops.groups import SCATTER, SCATTER_SOFTMAX, SEGMENT
from sparseops._ops.operation import choice, integer

__all__ = ["scatter", "scatter_softmax", "segment"]


def scatter(
    src: ArrayLike, index: ArrayLike, *, size: int | None = None, reduce: str = "sum", return_index: bool = False
) -> Any:
    """Reduce the rows of an array in groups: row ``i`` goes to row ``index[i]`` of the result.

    Parameters
    ----------
    src : array, (n, ...)
        Floats, or integers for ``sum``, ``max`` and ``min``. A sum of integers is int64.
    index : integer array, (n,)
        In any order. A sorted one is the fastest.
    size : int, optional
        The number of groups; by default the largest index plus 1.
    reduce : {"sum", "mean", "max", "min", "logsumexp"}
        An empty group gives 0, or ``-inf`` for ``logsumexp``. NaN passes through ``max`` and ``min``.
    return_index : bool
        For ``max`` and ``min``, also return the first row of `src` that attains each element.

    Returns
    -------
    array, (size, ...)
        With `return_index`, it is followed by the rows, as int64: -1 for an empty group.

    Examples
    --------
    >>> so.scatter([1.0, 2.0, 4.0], [2, 0, 2])
    array([2., 0., 5.])
    >>> so.scatter([1.0, 2.0, 4.0], [2, 0, 2], reduce="max", return_index=True)
    (array([2., 0., 4.]), array([ 1, -1,  2]))
    """
    results = call(SCATTER, (), (src, index), (_size(size), *_reduction(src, reduce, return_index)))
    return results if return_index else results[0]


def segment(src: ArrayLike, indptr: ArrayLike, *, reduce: str = "sum", return_index: bool = False) -> Any:
    """Reduce runs of rows: ``src[indptr[j]:indptr[j + 1]]`` goes to row ``j`` of the result.

    Parameters
    ----------
    src : array, (n, ...)
    indptr : integer array, (segments + 1,)
        From 0 to n, and never falling. Rows before the first segment and after the last are left out.
    reduce : {"sum", "mean", "max", "min", "logsumexp"}
    return_index : bool
        These two, and the dtypes, are as for `scatter`.

    Returns
    -------
    array, (segments, ...)

    Examples
    --------
    >>> so.segment([1.0, 2.0, 4.0], [0, 2, 2, 3], reduce="mean")
    array([1.5, 0. , 4. ])
    """
    results = call(SEGMENT, (), (src, indptr), _reduction(src, reduce, return_index))
    return results if return_index else results[0]


def scatter_softmax(src: ArrayLike, index: ArrayLike, *, size: int | None = None) -> Any:
    """Take a softmax over the rows of each group.

    Parameters
    ----------
    src : floating array, (n, ...)
        An element of ``-inf`` gets weight 0, also when all of its group are ``-inf``.
    index : integer array, (n,)
        Each row's group, in any order.
    size : int, optional
        The number of groups; by default the largest index plus 1.

    Returns
    -------
    array, of the shape of `src`

    Examples
    --------
    >>> so.scatter_softmax([3.0, 7.0, 3.0], [1, 0, 1])
    array([0.5, 1. , 0.5])
    """
    return call(SCATTER_SOFTMAX, (), (src, index), (_size(size),))


def _size(size: Any) -> int | None:
    """The `size` option as an int or None. A tracer's symbol stays as it is, since reading its value would fix it."""
    return size if size is None or isinstance(size, int) or is_symbol(size) else integer(size, "size")


def _reduction(src: object, reduce: object, return_index: object) -> tuple[str, str]:
    """The options `reduce` and `argmax`. Max and min also find their argmax if a backward pass is likely to need it."""
    reduce = choice(reduce, "reduce", GROUP_REDUCTIONS)
    return reduce, "int64" if return_index else "narrow" if reduce in EXTREMES and expects_backward(src) else "none"
