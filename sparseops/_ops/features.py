"""The operands of graph operations: what they lie on, and how their feature axes combine."""

from functools import lru_cache
from math import prod

from sparseops._backends.interface import Features
from sparseops._backends.layout import contiguous
from sparseops._core.arrays import Dense, Described
from sparseops._core.broadcast import Shape, broadcast_shape, contiguous_strides, merge_loops, stretched_strides
from sparseops._core.dtypes import DType
from sparseops._sparse.pattern import AnyPattern

TARGETS = ("u", "v", "e")
_TARGET_NAMES = {"u": "source", "v": "destination", "e": "edge"}


def require_on(graph: AnyPattern, target: str, data: Described | None, name: str) -> Described:
    """Return `data`, having checked that it has a row for each source, destination or edge, as `target` says."""
    if data is None:
        raise TypeError(f"{name} must be an array of floats, but it is None")
    length = graph.nnz if target == "e" else graph.shape[target == "v"]
    if data.shape[:1] != (length,):
        raise ValueError(
            f"{name} must have length {length} along its first axis, one for each {_TARGET_NAMES[target]} of g, "
            f"but it has shape {data.shape}"
        )
    return data


def feature_shape(lhs: Shape, rhs: Shape, dot: bool) -> Shape:
    """The shape of the result's features, for operands with those feature shapes."""
    is_summed = dot and bool(lhs or rhs)
    if is_summed and (lhs[-1:] or (1,)) != (rhs[-1:] or (1,)):
        raise ValueError(
            f"dot needs equal last axes, but the features of lhs_data are {lhs} and those of rhs_data are {rhs}"
        )
    shape = broadcast_shape(lhs[:-1], rhs[:-1]) if is_summed else broadcast_shape(lhs, rhs)
    if shape is None:
        raise ValueError(
            f"the features of lhs_data, {lhs}, and of rhs_data, {rhs}, do not broadcast: "
            "counted from the last axis, sizes must be equal or 1"
        )
    return (*shape, 1) if is_summed else shape


@lru_cache(maxsize=256)
def plan_features(lhs: Shape, rhs: Shape, dot: bool) -> Features:
    """The loops over `feature_shape`."""
    shape, depth = feature_shape(lhs, rhs, dot), 1
    if dot and shape:
        depth, shape, lhs, rhs = (lhs or rhs)[-1], shape[:-1], lhs[:-1], rhs[:-1]
    strides = [stretched_strides(own, contiguous_strides(own, depth), len(shape)) for own in (lhs, rhs)]
    return Features(merge_loops(shape, strides), depth)


def flat(dense: Dense, dtype: DType) -> Dense:
    """An operand in `dtype` as a matrix, with one contiguous row of features for each node or edge."""
    return as_rows(contiguous(dense, dtype, 1))


def as_rows(dense: Dense) -> Dense:
    """View an array as a matrix with a row for each index of its first axis. Its other axes must be contiguous."""
    return dense if dense.ndim == 2 else dense.reshape((dense.shape[0], prod(dense.shape[1:])))
