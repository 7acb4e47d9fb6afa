"""Operations that give gradient rules a pattern's indices as arrays."""

from sparseops._backends.layout import copy_of
from sparseops._core.arrays import Dense
from sparseops._core.dtypes import INT64
from sparseops._ops.job import Job
from sparseops._ops.operation import Operation, Result
from sparseops._sparse.pattern import AnyPattern, Pattern


def _infer_row_ids(a: AnyPattern) -> Result:
    return Result((a.nnz,), INT64)


def _row_ids(job: Job, a: Pattern) -> Dense:
    return copy_of(a.ids(0), INT64)


def _infer_row_starts(a: AnyPattern) -> Result:
    return Result((a.shape[0] + 1,), INT64)


def _row_starts(job: Job, a: Pattern) -> Dense:
    return copy_of(a.groups(0).indptr, INT64)


# Each entry's row.
ROW_IDS = Operation("row_ids", _infer_row_ids, _row_ids, patterns=("a",))
# The indptr of the entries grouped by row.
ROW_STARTS = Operation("row_starts", _infer_row_starts, _row_starts, patterns=("a",))
