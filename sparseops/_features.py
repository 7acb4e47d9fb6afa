"""How the feature axes of two graph operands combine."""

from functools import lru_cache

from sparseops._backend import Features
from sparseops._broadcast import Shape, broadcast_shape, contiguous_strides, merge_loops, stretched_strides


@lru_cache(maxsize=256)
def plan_features(lhs: Shape, rhs: Shape, dot: bool) -> tuple[Shape, Features]:
    """Return the result's feature shape, and the loops over it, for operands with those feature shapes."""
    depth = 1
    summed: Shape = ()
    outer = [lhs, rhs]
    if dot and (lhs or rhs):
        depth, other = (shape[-1] if shape else 1 for shape in outer)
        if depth != other:
            raise ValueError(
                f"dot needs equal last axes, but the features of lhs_data are {lhs} and those of rhs_data are {rhs}"
            )
        outer, summed = [lhs[:-1], rhs[:-1]], (1,)
    shape = broadcast_shape(*outer)
    if shape is None:
        raise ValueError(
            f"the features of lhs_data, {lhs}, and of rhs_data, {rhs}, do not broadcast: "
            "counted from the last axis, sizes must be equal or 1"
        )
    strides = [stretched_strides(own, contiguous_strides(own, depth), len(shape)) for own in outer]
    return (*shape, *summed), Features(merge_loops(shape, strides), depth)
