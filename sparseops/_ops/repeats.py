"""Repeated calls on a GPU, where the general path's Python would outlast most kernels.

A call is recorded as it goes down that path, and its launch plan is kept under a key of all that the path may look at:
the operation, its options and scalars, the pattern, and each array's kind, device, shape, strides, dtype and alignment.
A later call with an equal key would pass the same checks and make the same launches, so it runs the plan instead.
"""

import marshal
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from sparseops._adapters.dense import library_of
from sparseops._adapters.registry import Library
from sparseops._core.dtypes import PYTHON_SCALARS
from sparseops._ops.job import Job
from sparseops._ops.operation import Operation
from sparseops._sparse.pattern import AnyPattern, Pattern
from sparseops._sparse.values import Owned

# A program that makes more kinds of call than this with one matrix, or with none, starts over.
KEPT_PLANS = 256
# Plans differ by each address modulo this many bytes, the most alignment that any kernel uses.
_ALIGNMENT = 16
# Numbers enter a key marshalled, with their type and every bit. Otherwise 1 would equal 1.0, and 0.0 would equal -0.0.
_MARSHAL_VERSION = 2

# Where the plan is kept, its key, and the addresses of the caller's arrays.
Repeat: TypeAlias = tuple[dict[Hashable, Any], Hashable, list[int]]

_without_pattern: dict[Hashable, Any] = {}
_signers: dict[type, Callable[[Any], tuple[Hashable, int] | None] | None] = {}


def as_repeat(
    operation: Operation,
    patterns: Sequence[AnyPattern],
    operands: Sequence[Any],
    options: Sequence[Any],
    out: Any,
    library: Library | None,
) -> Repeat | None:
    """None if a call can have no plan. A plan is kept with the pattern or the owned values that it reads."""
    key: list[Any] = [operation, library, out is None]
    home, addresses = None, []
    if patterns:
        if type(pattern := patterns[0]) is not Pattern or pattern.plans is None or len(patterns) > 1:
            return None
        home = pattern.plans
        key.append(pattern.transposed)
    for operand in operands if out is None else (*operands, out):
        kind = type(operand)
        if signer := _signers.get(kind):
            if (signed := signer(operand)) is None:
                return None
            key += kind, signed[0], signed[1] % _ALIGNMENT
            addresses.append(signed[1])
        elif operand is None or kind in PYTHON_SCALARS:
            key.append(marshal.dumps(operand, _MARSHAL_VERSION))
        elif kind is Owned and operand.pattern_plans is home is not None:
            home = operand.plans
            key.append(kind)
        elif isinstance(operand, np.generic):
            key += kind, operand.tobytes()
        elif kind in _signers or kind is Owned:
            return None
        else:
            _signers[kind] = library_of(operand).signature
            return as_repeat(operation, patterns, operands, options, out, library)
    if not addresses:
        return None
    if out is not None:
        key += map(addresses[-1].__eq__, addresses)
    key.append(marshal.dumps(tuple(options), _MARSHAL_VERSION))
    return _without_pattern if home is None else home.setdefault("launch plans", {}), tuple(key), addresses


def record(
    repeat: Repeat, operation: Operation, job: Job, out: object, library: Library, run: Callable[[], Sequence[Any]]
) -> Sequence[Any]:
    """Call `run`, which gives the results that `library` will wrap, and keep a plan of it if that can be made."""
    from sparseops._backends.cuda.plans import Recording, plan_of

    (plans, key, addresses), first = repeat, len(operation.patterns)
    views = [matrix.values for matrix in job.arguments[: operation.matrices] if not matrix.is_constant]
    views += [*job.arguments[first : first + len(operation.operands)], job.target]
    arrays: list[Any] = [view for view in views if isinstance(view, type(job.like))]
    with Recording(arrays, out is not None) as recording:
        results = run()
    is_own = all(each.library is library or library.recognises(each.memory.owner) for each in results)
    if is_own and [each.pointer for each in arrays] == addresses and (plan := plan_of(recording, results)):
        if len(plans) >= KEPT_PLANS:
            plans.clear()
        plans[key] = plan.run, None if out is None else library_of(out).note_write
    return results
