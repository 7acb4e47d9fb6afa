"""Adding terms at given places, in an order that is fixed on a GPU too."""

import numpy as np

from sparseops._adapters.dense import export
from sparseops._adapters.registry import Parts
from sparseops._backends.layout import contiguous
from sparseops._core.arrays import Dense, Described
from sparseops._core.dtypes import FLOATS, INT32, INT64, native
from sparseops._ops.gradients import extremes as gradients
from sparseops._ops.job import Job
from sparseops._ops.operation import Operation, Result
from sparseops._sparse.checks import checked_pattern
from sparseops._sparse.operand import Operand


def _infer(terms: Described, places: Described, size: int) -> Result:
    if len(terms.shape) != 1 or places.shape != terms.shape:
        raise ValueError(f"terms and places must be vectors of one length, but are {terms.shape} and {places.shape}")
    return Result((size,), native(terms.dtype))


def _run(job: Job, terms: Dense, places: Dense, size: int) -> Dense:
    """The terms are the entries of a matrix with one column, which is multiplied by 1."""
    memory, dtype, length = job.backend.memory, INT32 if max(size, terms.size) < 2**31 else INT64, terms.size
    indptr = memory.from_host(np.array([0, length], dtype), terms.device)
    parts = Parts("csc", export(indptr), export(contiguous(places, dtype)), None, (size, 1))
    column, out = Operand(checked_pattern(parts, "places.", kept=False), terms, None, False), job.empty()
    job.backend.products.matmul(column, memory.from_host(np.ones(1, job.dtype), terms.device), out)
    return out


SUM_AT = Operation(
    "sum_at",
    _infer,
    _run,
    operands=("terms", "places"),
    options={"size": int},
    dtypes=FLOATS,
    gradient=gradients.SUM_AT,
)
