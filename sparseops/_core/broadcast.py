"""The broadcast planner: shapes and strides in, a merged loop nest out."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

Shape: TypeAlias = tuple[int, ...]


class LoopNest(NamedTuple):
    """Loops from the outermost in, at least one, and each operand's stride along each of them."""

    sizes: Shape
    strides: tuple[Shape, ...]


def broadcast_shape(first: Shape, second: Shape) -> Shape | None:
    """The shape that NumPy's rule gives, or None if the two do not broadcast."""
    if first == second:
        return first
    rank = max(len(first), len(second))
    pairs = list(zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second, strict=True))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        return None
    return tuple(b if a == 1 else a for a, b in pairs)


def contiguous_strides(shape: Shape, itemsize: int = 1) -> Shape:
    """The strides of a C-contiguous array."""
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(size, 1)
    return tuple(reversed(strides))


@lru_cache(maxsize=1024)
def spanned_items(shape: Shape, steps: Shape) -> int:
    """How many items lie from an array's first to its last. `steps` are strides in items, and not negative."""
    return 0 if 0 in shape else 1 + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))


def align(values: Shape, rank: int, axis: int, filler: int) -> Shape:
    """Pad an operand's sizes or strides to `rank` with `filler`.

    The operand's own begin at `axis`, or for -1 come last.
    """
    missing = rank - len(values)
    before = missing if axis == -1 else min(axis, missing)
    return (filler,) * before + values + (filler,) * (missing - before)


def stretched_strides(shape: Shape, strides: Shape, rank: int, axis: int = -1) -> Shape:
    """An operand's strides along the axes of a result of that rank: 0 where it is broadcast."""
    return align(tuple(0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)), rank, axis, 0)


def loop_order(shape: Shape, strides: Sequence[Shape]) -> list[int]:
    """The axes in loop order, outermost first.

    An axis goes outside another if most operands have a longer stride on it.
    """
    order: list[int] = []
    for axis in range(len(shape)):
        place = len(order)
        for position, other in reversed(list(enumerate(order))):
            votes = [abs(each[axis]) > abs(each[other]) for each in strides if each[axis] and each[other]]
            if 2 * sum(votes) > len(votes):
                place = position
            elif votes:
                break
        order.insert(place, axis)
    return order


def merge_loops(sizes: Shape, strides: Sequence[Shape]) -> LoopNest:
    """Drop loops of one pass, and join neighbours that every operand walks as one. The order is kept."""
    loops: list[tuple[int, Shape]] = []
    for size, steps in zip(sizes, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if loops and loops[-1][1] == tuple(step * size for step in steps):
            size *= loops.pop()[0]
        loops.append((size, steps))
    if not loops:
        return LoopNest((1,), ((0,),) * len(strides))
    return LoopNest(tuple(size for size, _ in loops), tuple(zip(*(steps for _, steps in loops), strict=True)))
