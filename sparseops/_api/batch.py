"""Batches of sparse matrices."""

import copyreg
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from sparseops._adapters.dense import shape_of
from sparseops._adapters.sparse import as_foreign
from sparseops._api.matrix import COO, Matrix, prepared_matrix
from sparseops._api.pickling import batch_from_state, batch_state_of
from sparseops._api.products import Factor, matmul
from sparseops._backends.layout import to_host
from sparseops._core.arrays import ArrayLike, HostArray
from sparseops._core.tracking import opaque
from sparseops._ops.operation import integer
from sparseops._sparse.array import SparseArray, value_items
from sparseops._sparse.blocks import block_shape, overlaid
from sparseops._sparse.items import item_of, stacked
from sparseops._sparse.matrix import SparseLike, is_sparse, refuse_batch
from sparseops._sparse.pattern import AnyPattern
from sparseops._sparse.values import Values, host_values, values_from

__all__ = ["Batch", "stack"]


class Batch(SparseArray):
    """Sparse matrices of one shape, which `matmul`, `addmm` and `masked_matmul` take in one call.

    `stack` makes one from matrices with any patterns, and `asparse` from a 3-D sparse array. ``matrix.with_data`` makes
    one whose items share a pattern, from values of shape (b, nnz). `data` then has that shape too. Otherwise it is 1-D,
    with the items' values one after another.

    Examples
    --------
    >>> batch = so.COO([0, 1], [1, 0], shape=(2, 2)).with_data(np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]))
    >>> batch
    <Batch 3x2x2, 2 entries in each item, float64, cpu>
    >>> batch @ [1.0, 10.0]
    array([[10.,  2.],
           [30.,  4.],
           [50.,  6.]])
    """

    __module__ = "sparseops"  # Pickles name the class by its public path.
    _format = "batch"

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("a Batch is made by stack(matrices), matrix.with_data(values) or asparse(array)")

    def _with_parts(self, pattern: AnyPattern, values: Values | None) -> Self:
        batch = object.__new__(type(self))._join(pattern, values)
        batch._count, batch._shares_pattern = self._count, self._shares_pattern
        return batch

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of items, of rows and of columns."""
        return self._count, *block_shape(self._pattern, 1 if self._shares_pattern else self._count)

    @property
    def ndim(self) -> int:
        """3."""
        return 3

    @property
    def nnz(self) -> int:
        """The length of the last axis of `data`: the entries of a shared pattern, or else those of all items."""
        return self._pattern.nnz

    @property
    def mT(self) -> Self:
        """The batch of the items' transposes, with the same entry order, values and caches."""
        return self._with_parts(self._pattern.T, self._values)

    def with_data(self, data: ArrayLike | None) -> Self:
        """Return a batch with the same patterns and caches, whose values are `data`, shared and not copied.

        They are laid out as this batch's are. On a shared pattern they may be for another number of items.
        """
        count = self._count
        if self._shares_pattern and data is not None and len(shape := shape_of(data, "data")) == 2:
            count = shape[0]
        items = value_items(count, self._shares_pattern)
        batch = self._with_values(values_from(data, self._pattern, copy=False, items=items))
        batch._count = count
        return batch

    @opaque
    def toarray(self) -> HostArray:
        """Return the items as a dense 3-D NumPy array, by the rules of a matrix's ``toarray``."""
        pattern, (count, rows, columns) = self._pattern.resolve(), self.shape
        values = host_values(self._operand(), pattern, self._items())
        if self._shares_pattern:
            row = np.add.outer(np.arange(count) * rows, to_host(pattern.ids(0))).ravel()
            col = np.tile(to_host(pattern.ids(1)), count)
        else:
            row, col = (to_host(overlaid(pattern, count, columns=True).ids(axis)) for axis in (0, 1))
        tall = COO(row, col, None if values is None else values.ravel(), shape=(count * rows, columns), copy=False)
        return tall.toarray().reshape(self.shape)

    def __matmul__(self, other: Factor) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: Factor) -> Any:
        return matmul(other, self)

    def __len__(self) -> int:
        return self._count

    @opaque
    def __getitem__(self, index: int) -> Matrix:
        """An item, as a matrix that goes on sharing whatever values the batch shares."""
        if not -self._count <= (position := integer(index, "a batch's index")) < self._count:
            raise IndexError(f"index {position} is outside a batch of {self._count} items")
        return item_of(self, position % self._count)

    def __iter__(self) -> Iterator[Matrix]:
        return map(self.__getitem__, range(self._count))

    def __repr__(self) -> str:
        entries = f"{self.nnz} entries in {'each item' if self._shares_pattern else 'all'}"
        values = "pattern" if self.dtype is None else self.dtype
        return f"<Batch {'x'.join(map(str, self.shape))}, {entries}, {values}, {self.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), batch_state_of(self)  # type: ignore[attr-defined]

    def __setstate__(self, state: object) -> None:
        vars(self).update(vars(batch_from_state(state)))


@opaque
def stack(matrices: Iterable[SparseLike]) -> Batch:
    """Make a batch of sparse matrices that have one shape, and any patterns.

    Parameters
    ----------
    matrices : sparse matrices, (m, n)
        At least one, all on one device. They keep their entry order, and are taken as `asparse` takes them, except that
        values which one of our matrices shares stay shared. Beside items with values, a pattern counts as ones.

    Returns
    -------
    Batch, (b, m, n)
        Its dtype is that to which the items' promote.

    Examples
    --------
    >>> batch = so.stack([so.asparse([[1.0, 2.0], [0.0, 3.0]]), so.COO([1], [0], [4.0], shape=(2, 2))])
    >>> batch.shape, batch.data
    ((2, 2, 2), array([1., 2., 3., 4.]))
    >>> batch @ [1.0, 10.0]
    array([[21., 30.],
           [ 0.,  4.]])
    """
    if is_sparse(matrices) or not isinstance(matrices, Iterable):
        raise TypeError(f"matrices must be a sequence of sparse matrices, but it is a {type(matrices).__name__}")
    return stacked([_as_item(each, f"matrices[{position}]") for position, each in enumerate(matrices)])


def _as_item(a: object, name: str) -> Matrix:
    refuse_batch(a, name)
    return a if isinstance(a, Matrix) else prepared_matrix(as_foreign(a, name), name, copy=True)
