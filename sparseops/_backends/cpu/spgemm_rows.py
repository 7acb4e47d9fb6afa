"""The operands of sparse times sparse, as its kernels take them."""

from typing import NamedTuple

from sparseops._backends.interface import CheckedPattern, SparseOperand
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import INT64, DType


class Rows(NamedTuple):
    """A matrix grouped by row."""

    indptr: HostArray
    indices: HostArray
    values: HostArray | None
    columns: int

    def widened(self) -> "Rows":
        return self._replace(
            indptr=self.indptr.astype(INT64, copy=False), indices=self.indices.astype(INT64, copy=False)
        )


def rows_of(
    pattern: CheckedPattern[HostArray], axis: int, operand: SparseOperand[HostArray] | None, dtype: DType
) -> Rows:
    groups = pattern.groups(axis)
    values = None if operand is None else operand.values_as(dtype, groups.order)
    return Rows(groups.indptr, groups.indices, values, pattern.shape[1 - axis])


def in_one_width(*matrices: Rows) -> tuple[Rows, ...]:
    is_mixed = any(each.indptr.dtype != matrices[0].indptr.dtype for each in matrices)
    return tuple([each.widened() for each in matrices]) if is_mixed else matrices
