"""The values of several matrices, one after another."""

from collections.abc import Sequence
from copy import deepcopy
from functools import reduce
from typing import Any

from sparseops._adapters.dense import as_dense
from sparseops._adapters.numpy import NUMPY
from sparseops._adapters.registry import Library
from sparseops._backends.dispatch import backend_of
from sparseops._backends.layout import copy_of
from sparseops._core.arrays import Dense, require_device
from sparseops._core.dtypes import DType, promote
from sparseops._core.tracking import opaque
from sparseops._sparse.pattern import Pattern
from sparseops._sparse.values import (
    Owned,
    Shared,
    Values,
    array_of,
    dtype_of,
    operand_library,
    require_values,
    unwritable,
)


def joined_values(sources: Sequence[Values | None], lengths: Sequence[int], pattern: Pattern) -> Values | None:
    """Concatenate the values of items with `lengths` entries.

    Beside items that have values, a pattern counts as ones.
    """
    if all(each is None for each in sources):
        return None
    joined = Joined(sources, lengths, pattern.arrays[1])
    if not all(each is None or isinstance(each, Owned) for each in sources):
        return joined
    return Owned(joined.gathered(sources), _common_library(sources), pattern.plans)


class Joined(Shared):
    """A batch's values if some items share theirs, concatenated again on each call.

    `like` is any array on their device.
    """

    __slots__ = ("lengths", "like", "sources")

    def __init__(self, sources: Sequence[Values | None], lengths: Sequence[int], like: Dense) -> None:
        super().__init__(None)
        self.sources, self.lengths, self.like = sources, lengths, like

    @opaque
    def fetch(self) -> Any:
        operands: list[Any] = [None if each is None else each.operand() for each in self.sources]
        library = _common_library(operands)
        if not library.records_history:
            return library.wrap(self.gathered(operands))
        dtype, pieces = _common_dtype(operands), []
        for position, operand in enumerate(operands):
            if library.recognises(operand):
                require_values(operand, self.lengths[position], _name(position))
                pieces.append(library.cast(operand, dtype))
            else:
                pieces.append(library.wrap(copy_of(self._view(operand, position), dtype)))
        return library.concatenate(pieces)

    def gathered(self, operands: Sequence[Any]) -> Dense:
        """Concatenate the items' operands, as `Values.operand()` gives them, into a new array."""
        memory, start = backend_of(self.like.device).memory, 0
        views = [self._view(operand, position) for position, operand in enumerate(operands)]
        like = next(view for view, operand in zip(views, operands, strict=True) if operand is not None)
        result = memory.empty((sum(self.lengths),), _common_dtype(operands), like)
        for view, length in zip(views, self.lengths, strict=True):
            memory.copy(view, result[start : start + length])
            start += length
        return result

    def _view(self, operand: Any, position: int) -> Dense:
        if operand is None:
            return backend_of(self.like.device).entries.ones(self.lengths[position], self.like)
        dense = operand.array if isinstance(operand, Owned) else as_dense(array_of(operand), _name(position))
        require_values(dense, self.lengths[position], _name(position))
        require_device(dense, _name(position), self.like.device, "the batch's pattern")
        return dense

    def for_caller(self) -> Any:
        return unwritable(self.fetch())

    def is_trainable(self) -> bool:
        return any(each is not None and each.is_trainable() for each in self.sources)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Joined":
        return Joined([deepcopy(each, memo) for each in self.sources], self.lengths, self.like)


def _name(position: int) -> str:
    return f"the data of item {position}"


def _common_library(operands: Sequence[Any]) -> Library:
    """The library of the joined values: one that records gradients comes first, and NumPy last."""
    return max(map(operand_library, operands), key=lambda library: (library.records_history, library is not NUMPY))


def _common_dtype(operands: Sequence[Any]) -> DType:
    return reduce(promote, [dtype_of(each) for each in operands if each is not None])
