"""A softmax over the edges of each destination."""

from sparseops._backends.layout import contiguous
from sparseops._core.arrays import Dense, Described
from sparseops._core.dtypes import FLOATS, native
from sparseops._ops.features import as_rows, require_on
from sparseops._ops.gradients import softmax as gradients
from sparseops._ops.job import Job
from sparseops._ops.operation import Operation, Result
from sparseops._sparse.pattern import AnyPattern, Pattern


def _infer_edge_softmax(g: AnyPattern, logits: Described) -> Result:
    return Result(require_on(g, "e", logits, "logits").shape, native(logits.dtype))


def _edge_softmax(job: Job, g: Pattern, logits: Dense) -> Dense:
    out = job.empty()
    job.backend.graph.edge_softmax(g, as_rows(contiguous(logits, job.dtype)), as_rows(out))
    return out


EDGE_SOFTMAX = Operation(
    "edge_softmax",
    _infer_edge_softmax,
    _edge_softmax,
    patterns=("g",),
    operands=("logits",),
    dtypes=FLOATS,
    gradient=gradients.EDGE_SOFTMAX,
)
