"""What an operation's `run` knows beside its arguments: where it runs, and where its results go."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sparseops._backends.interface import Backend
from sparseops._core.arrays import Dense
from sparseops._ops.operation import Result
from sparseops._sparse.operand import Operand
from sparseops._sparse.pattern import Pattern


class Job:
    """New arrays are made `like` an argument. `shape` and `dtype` are the first result's, and `target` views `out`."""

    __slots__ = ("arguments", "backend", "dtype", "like", "results", "shape", "target")

    def __init__(
        self,
        backend: Backend[Dense],
        like: Dense,
        results: Sequence[Result],
        target: Dense | None,
        arguments: Sequence[Any],
    ) -> None:
        self.backend, self.like, self.results, self.target, self.arguments = backend, like, results, target, arguments
        self.shape, self.dtype = results[0]

    def empty(self, result: int = 0) -> Dense:
        """New contiguous memory for a result."""
        shape, dtype = self.results[result]
        return self.backend.memory.empty(shape, dtype, self.like)

    def output(self, updated: Dense | None = None) -> Dense:
        """Contiguous memory for the result, apart from every argument: the caller's `out` if that is so.

        It may also be the very same view as the argument `updated`, whose items are each read before they are written.
        """
        target, memory = self.target, self.backend.memory
        if target is None or not memory.is_contiguous(target, self.dtype, 0):
            return self.empty()
        clashes = [each for each in self._inputs() if memory.may_overlap(each, target)]
        if len(clashes) == 1 and clashes[0] is updated and memory.is_contiguous(updated, self.dtype, 0):
            is_safe = updated.size == target.size and memory.address_of(updated) == memory.address_of(target)
        else:
            is_safe = not clashes
        return target if is_safe else self.empty()

    def _inputs(self) -> Iterator[Dense]:
        for argument in self.arguments:
            if isinstance(argument, Operand):
                yield from [] if argument.values is None else [argument.values]
                argument = argument.pattern
            if isinstance(argument, Pattern):
                yield from argument.arrays if argument.plans is None else []
            elif isinstance(argument, (np.ndarray, type(self.like))):
                yield argument
