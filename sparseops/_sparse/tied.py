"""Values that stay in another library's sparse matrix."""

from collections.abc import Iterable
from typing import Any

from sparseops._adapters.dense import as_dense, library_of
from sparseops._adapters.registry import Parts
from sparseops._adapters.scipy import compressed_axis
from sparseops._adapters.sparse import Foreign
from sparseops._backends.layout import copy_of, move
from sparseops._core.arrays import Dense
from sparseops._core.dtypes import native
from sparseops._core.tracking import opaque
from sparseops._sparse.pattern import AnyPattern
from sparseops._sparse.selection import Selection
from sparseops._sparse.values import Shared, read_only


class Tied(Shared):
    """Values shared with another library's sparse matrix, which may sort, compact or replace its arrays, even in `sum`.

    So each call fetches the values again, and compares the indices with those that they had when they were tied.
    """

    __slots__ = ("indices", "source")

    def __init__(self, source: Foreign, indices: tuple[Dense, Dense], selection: Selection | None = None) -> None:
        super().__init__(None, selection)
        self.source, self.indices = source, indices

    @classmethod
    def to_copies(cls, source: Foreign, indices: Iterable[object], device: str) -> "Tied":
        """Tie the values to copies of index arrays that are not a pattern's own."""
        views = [as_dense(each, "tied_indices") for each in indices]
        first, second = (move(copy_of(each, native(each.dtype)), device) for each in views)
        return cls(source, (first, second))

    @opaque
    def fetch(self) -> Any:
        (library, matrix), rank = self.source, self.indices[0].ndim + 1
        if self._has_indices(parts := self.source.parts("a", rank=rank)):
            return parts.data
        if self._has_indices(parts := Foreign(library, library.merged(matrix)).parts("a", rank=rank)):
            return parts.data
        raise ValueError(
            f"the {type(matrix).__name__} whose values this matrix shares has other entries now, or has reordered "
            "them. Call asparse() again, or share a plain array of values through matrix.with_data()."
        )

    def _has_indices(self, parts: Parts) -> bool:
        pairs: list[tuple[Dense, Any]] = [(self.indices[0], parts.first), (self.indices[1], parts.second)]
        return all(then.shape == now.shape and (library_of(now).wrap(then) == now).all() for then, now in pairs)

    def rows_for(self, pattern: AnyPattern) -> Any:
        """The source matrix, if it is SciPy's and stores `pattern` row by row; otherwise None.

        A product can then read the source's own arrays, with no comparison of indices.
        """
        matrix: Any = self.source.matrix
        if self.selection is not None or pattern.compressed_axis != 0 or compressed_axis(matrix.__class__) is None:
            return None
        return matrix if pattern.resolve().entries.arrays[0] is self.indices[0] else None

    def for_caller(self) -> Any:
        """What `matrix.data` shows. Values that come from a conversion are read-only, as a write would be lost."""
        data = super().for_caller()
        return data if self.source.library.keeps_parts(self.source.matrix) else read_only(as_dense(data, "data"))

    def is_trainable(self) -> bool:
        return self.source.is_trainable()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Tied":
        library, matrix = self.source
        return Tied(Foreign(library, library.deepcopy(matrix, memo)), self.indices, self.selection)
