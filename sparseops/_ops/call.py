"""The one way down: view the arrays, check and infer the result, run on a back end, wrap the result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparseops._adapters.dense import as_dense, library_of, result_library
from sparseops._adapters.registry import Library
from sparseops._backends.dispatch import backend_of
from sparseops._core.arrays import Dense, require_device
from sparseops._core.dtypes import PYTHON_SCALARS
from sparseops._core.tracking import TRACKERS, opaque
from sparseops._ops.job import Job
from sparseops._ops.operation import Operation
from sparseops._ops.output import as_output
from sparseops._sparse.operand import sparse_operand
from sparseops._sparse.pattern import AnyPattern

_NOWHERE = np.empty(0)  # A call with nothing but scalars runs on the CPU.


def call(
    operation: Operation,
    patterns: Sequence[AnyPattern],
    operands: Sequence[Any],
    options: Sequence[Any] = (),
    out: object = None,
    library: Library | None = None,
) -> Any:
    """Give an operation's results as arrays of `library`, by default that of its dense operands; or else `out`."""
    for tracker in TRACKERS:
        if (result := tracker.follow(operation, patterns, operands, options, out)) is not None:
            return result
    return _execute(operation, patterns, operands, options, out, library)


def execute(
    operation: Operation,
    patterns: Sequence[AnyPattern],
    operands: Sequence[Any],
    options: Sequence[Any],
    out: object,
    library: Library | None,
) -> Any:
    """`call`, unseen by trackers."""
    matrices = operation.matrices
    arguments: list[Any] = [pattern.resolve() for pattern in patterns]
    like, home = (arguments[0].entries.arrays[1], operation.patterns[0]) if patterns else (_NOWHERE, "")
    for position in range(1, len(patterns)):
        require_device(arguments[position].entries.arrays[1], operation.patterns[position], like.device, home)
    for position in range(matrices):
        arguments[position] = sparse_operand(arguments[position], operands[position])
    first: Dense | None = None
    for name, operand in zip(operation.operands, operands[matrices:], strict=True):
        if (operand is None and name in operation.optional) or (
            operation.takes_scalars and type(operand) in PYTHON_SCALARS
        ):
            arguments.append(operand)
            continue
        arguments.append(dense := as_dense(operand, name))
        if operation.takes_scalars and isinstance(operand, (np.generic, *PYTHON_SCALARS)):
            continue
        if home:
            require_device(dense, name, like.device, home)
        if first is None:
            first = like = dense
            home = home or name
    arguments += options

    results = operation.results_for(arguments)
    target = None if out is None else as_output(out, results[0], like.device)
    job = Job(backend_of(like.device), like, results, target, arguments)
    if out is not None:
        job.backend.memory.uninterrupted(_run_into, operation, job, out)
        return out
    wrap = (library or result_library(operands[matrices:])).wrap
    if operation.results > 1:
        return tuple(map(wrap, operation.run(job, *arguments)))
    return wrap(job.empty() if 0 in job.shape else operation.run(job, *arguments))


_execute = opaque(execute)


def _run_into(operation: Operation, job: Job, out: object) -> None:
    assert job.target is not None
    if 0 not in job.shape and (result := operation.run(job, *job.arguments)) is not job.target:
        job.backend.memory.copy(result, job.target)
    library_of(out).note_write(out)
