"""How every operation is called: view the arrays, check them, run on a back end, and wrap the result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparseops._adapters.dense import as_dense, result_library
from sparseops._adapters.registry import Library
from sparseops._backends.dispatch import FAST_PATHS, backend_of
from sparseops._core.arrays import require_device
from sparseops._core.dtypes import PYTHON_SCALARS
from sparseops._core.tracking import TRACKERS, opaque
from sparseops._ops.job import Job
from sparseops._ops.operation import Operation
from sparseops._ops.output import as_output
from sparseops._sparse.operand import sparse_operand
from sparseops._sparse.pattern import AnyPattern

_ON_CPU = np.empty(0)  # A call with nothing but scalars runs on the CPU.
_SCALARS = (np.generic, *PYTHON_SCALARS)


def call(
    operation: Operation,
    patterns: Sequence[AnyPattern],
    operands: Sequence[Any],
    options: Sequence[Any] = (),
    out: object = None,
    library: Library | None = None,
) -> Any:
    """Run an operation, and return `out` or its results.

    They are arrays of `library`, by default that of the dense operands.
    """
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
    """`call`, unseen by trackers. A call like one that a back end has recorded takes its fast path."""
    for fast_path in FAST_PATHS:
        if (result := fast_path.replay(operation, patterns, operands, options, out, library)) is not None:
            return result
    job = _checked(operation, patterns, operands, options, out, library)
    results = job.backend.fast_path.record(job)
    if out is not None:
        return out
    wrap = (library or result_library(operands[operation.matrices :])).wrap
    return wrap(results[0]) if operation.results == 1 else tuple(map(wrap, results))


_execute = opaque(execute)


def _views(operation: Operation, operands: Sequence[Any]) -> list[Any]:
    """The operands, with the dense ones viewed."""
    views, position = list(operands), operation.matrices
    for name in operation.operands:
        operand = views[position]
        is_absent = operand is None and name in operation.optional
        if not (is_absent or (operation.takes_scalars and type(operand) in PYTHON_SCALARS)):
            views[position] = as_dense(operand, name)
        position += 1
    return views


def _checked(
    operation: Operation,
    patterns: Sequence[AnyPattern],
    operands: Sequence[Any],
    options: Sequence[Any],
    out: object,
    library: Library | None,
) -> Job:
    """Check a call's arguments, devices and `out`, and return the job that runs it."""
    views = _views(operation, operands)
    arguments: list[Any] = []
    matrices, device, home, like = operation.matrices, "cpu", "", None
    items = operation.value_items(*options) if operation.value_items else ()
    for position, pattern in enumerate(patterns):
        checked = pattern.resolve()
        if home:
            require_device(checked.entries.arrays[1], operation.patterns[position], device, home)
        else:
            device, home = checked.device, operation.patterns[0]
        arguments.append(sparse_operand(checked, views[position], items) if position < matrices else checked)
    for position, name in enumerate(operation.operands, matrices):
        arguments.append(view := views[position])
        if view is None or (operation.takes_scalars and isinstance(operands[position], _SCALARS)):
            continue
        if not home:
            device, home = view.device, name
        elif view.device != device:
            require_device(view, name, device, home)
        if like is None:
            like = view
    if like is None:
        like = patterns[0].resolve().entries.arrays[1] if patterns else _ON_CPU
    arguments += options
    results = operation.results_for(arguments)
    target = None if out is None else as_output(out, results[0], device)
    backend, (shape, dtype) = backend_of(device), results[0]
    return Job(
        operation,
        patterns,
        operands,
        options,
        out,
        library,
        views,
        arguments,
        target,
        backend,
        like,
        results,
        shape,
        dtype,
    )
