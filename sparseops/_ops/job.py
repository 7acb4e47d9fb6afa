"""One checked call of an operation: where it runs, and where its results go."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sparseops._adapters.dense import library_of
from sparseops._adapters.registry import Library
from sparseops._backends.interface import Backend
from sparseops._core.arrays import Dense
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import DType
from sparseops._ops.operation import Operation, Result
from sparseops._sparse.operand import Operand
from sparseops._sparse.pattern import Pattern


class Job:
    """A checked call, which an operation's `run` gets first. `CheckedCall` describes the fields that back ends read."""

    __slots__ = (
        "arguments", "backend", "dtype", "kernel_call", "library", "like", "operands", "operation", "options", "out",
        "patterns", "results", "shape", "target", "views",
    )  # fmt: skip

    def __init__(
        self,
        operation: Operation,
        patterns: Sequence[Any],
        operands: Sequence[Any],
        options: Sequence[Any],
        out: object,
        library: Library | None,
        views: Sequence[Any],
        arguments: Sequence[Any],
        target: Dense | None,
        backend: Backend[Dense],
        like: Dense,  # New arrays are made like this argument.
        results: Sequence[Result],
        shape: Shape,
        dtype: DType,
    ) -> None:
        self.operation, self.patterns, self.operands = operation, patterns, operands
        self.options, self.out, self.library = options, out, library
        self.views, self.arguments, self.target = views, arguments, target
        self.backend, self.like = backend, like
        self.results, self.shape, self.dtype = results, shape, dtype
        self.kernel_call: object = None

    def run(self) -> Sequence[Any]:
        """Do the work, and give views of the results."""
        operation = self.operation
        if self.target is not None:
            self.backend.memory.uninterrupted(self._run_into, self.target)
            return (self.target,)
        if operation.results > 1:
            return operation.run(self, *self.arguments)
        is_skipped = 0 in self.shape and not operation.runs_if_empty
        return (self.empty() if is_skipped else operation.run(self, *self.arguments),)

    def _run_into(self, target: Dense) -> None:
        if 0 not in self.shape and (result := self.operation.run(self, *self.arguments)) is not target:
            self.backend.memory.copy(result, target)
            self.kernel_call = None
        library_of(self.out).note_write(self.out)

    def empty(self, result: int = 0) -> Dense:
        """New contiguous memory for a result."""
        shape, dtype = self.results[result]
        return self.backend.memory.empty(shape, dtype, self.like)

    def output(self, updated: Dense | None = None) -> Dense:
        """Contiguous memory for the result that overlaps no argument: the caller's `out` if it qualifies, or else new.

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
