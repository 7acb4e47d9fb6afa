"""A GPU's fast path, for repeated calls. The Python of the general path takes longer than most kernels.

A call is recorded on the general path, and its launch plan is kept under a key of all that the path may look at:
the operation, its options and scalars, the pattern, and each array's kind, device, shape, strides, dtype and alignment.
A later call with an equal key would pass the same checks and make the same launches, so it runs the plan instead.
"""

import marshal
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from sparseops._adapters.dense import library_of, result_library
from sparseops._adapters.registry import Library
from sparseops._backends.cuda.launch import VECTOR_BYTES
from sparseops._backends.cuda.launch_plans import LaunchPlanKey, LaunchPlans, plan_of
from sparseops._backends.interface import CheckedCall
from sparseops._core.dtypes import PYTHON_SCALARS
from sparseops._cuda.array import DeviceArray
from sparseops._cuda.recording import Recording

# A program that makes more kinds of call than this with one matrix, or with none, starts over.
KEPT_PLANS = 256
# Numbers enter a key marshalled, with their type and every bit. Otherwise 1 would equal 1.0, and 0.0 would equal -0.0.
_MARSHAL_VERSION = 2

_without_pattern: LaunchPlans = {}
_signature_functions: dict[type, Callable[[Any], tuple[Hashable, int] | None] | None] = {}


def replay(
    operation: Any,
    patterns: Sequence[Any],
    operands: Sequence[Any],
    options: Sequence[Any],
    out: Any,
    library: Library | None,
) -> Any:
    if (found := _locate(operation, patterns, operands, options, out, library)) is None:
        return None
    plans, key, addresses = found
    plan = plans.get(key)
    return None if plan is None else plan.run(addresses, out)


def record(job: CheckedCall) -> Sequence[DeviceArray]:
    operation, out = job.operation, job.out
    found = _locate(operation, job.patterns, job.operands, job.options, out, job.library)
    if found is None or 0 in job.shape:
        return job.run()
    (plans, key, addresses), first = found, len(job.patterns)
    views = [matrix.values for matrix in job.arguments[: operation.matrices] if not matrix.is_constant]
    views += [*job.arguments[first : first + len(operation.operands)], job.target]
    arrays = [view for view in views if isinstance(view, DeviceArray)]
    with Recording(arrays, out is not None) as recording:
        results = job.run()
    made, library = results if out is None else (), job.library or result_library(job.operands[operation.matrices :])
    is_own = all(each.library is library or library.recognises(each.memory.owner) for each in made)
    note_write = None if out is None else library_of(out).note_write
    if is_own and [each.pointer for each in arrays] == addresses and (plan := plan_of(recording, made, note_write)):
        if len(plans) >= KEPT_PLANS:
            plans.clear()
        plans[key] = plan
    return results


def _locate(
    operation: Any,
    patterns: Sequence[Any],
    operands: Sequence[Any],
    options: Sequence[Any],
    out: Any,
    library: Library | None,
) -> tuple[LaunchPlans, LaunchPlanKey, list[int]] | None:
    """Where a call's plan is kept, its key, and the addresses of the caller's arrays. None if it can have no plan.

    A plan is kept with the pattern or the owned values that it reads.
    """
    key: list[Any] = [operation, library, out is None]
    home, addresses = None, []
    if patterns:
        if (home := patterns[0].plans) is None or patterns[0].device == "cpu" or len(patterns) > 1:
            return None
        key.append(patterns[0].transposed)
    for operand in operands if out is None else (*operands, out):
        kind = type(operand)
        if signature_of := _signature_functions.get(kind):
            if (signature := signature_of(operand)) is None:
                return None
            key += kind, signature[0], signature[1] % VECTOR_BYTES
            addresses.append(signature[1])
        elif operand is None or kind in PYTHON_SCALARS:
            key.append(marshal.dumps(operand, _MARSHAL_VERSION))
        elif getattr(operand, "pattern_plans", None) is home is not None:
            home = operand.plans
            key.append(kind)
        elif isinstance(operand, np.generic):
            key += kind, operand.tobytes()
        elif kind in _signature_functions:
            return None
        else:
            _signature_functions[kind] = library_of(operand).signature
            return _locate(operation, patterns, operands, options, out, library)
    if not addresses:
        return None
    if out is not None:
        key += map(addresses[-1].__eq__, addresses)
    key.append(marshal.dumps(tuple(options), _MARSHAL_VERSION))
    return _without_pattern if home is None else home.launch_plans, tuple(key), addresses
