"""What an adapter supplies, and the lists of those that have registered."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from sparseops._core.arrays import ArrayLike, Dense
from sparseops._core.dtypes import DType, native


class Library(ABC):
    """A kind of dense array. The defaults suit a library that has no gradients."""

    # Whether pickle can store its arrays, and so keep a matrix tied to one that is stored beside it.
    pickles = True
    # Whether it records operations for gradients, so that its own indexing and `to` must be used on its arrays.
    records_history = False
    # For a launch plan's key: a GPU array's layout, dtype and device, and then its address. None for any other array.
    signature: Callable[[Any], tuple[Hashable, int] | None] | None = None

    @abstractmethod
    def recognises(self, array: object) -> bool:
        """Whether the array is of this kind."""

    @abstractmethod
    def view(self, array: Any, name: str) -> Dense:
        """View the array's own memory, if it has any, and otherwise a copy. Errors call the array `name`."""

    @abstractmethod
    def wrap(self, dense: Any) -> Any:
        """An array of this library on the memory of a `Dense`."""

    def dtype_of(self, array: Any, name: str) -> DType:
        """The array's dtype, in native byte order. It works for an array that is being traced too."""
        return native(self.view(array, name).dtype)

    def cast(self, array: Any, dtype: DType) -> Any:
        """The array in that dtype, or itself if it has it. Only a library that `records_history` is asked."""
        raise NotImplementedError

    def concatenate(self, arrays: Sequence[Any]) -> Any:
        """Join vectors of one dtype. Only a library that `records_history` is asked."""
        raise NotImplementedError

    def deepcopy(self, array: Any, memo: dict[int, Any]) -> Any:
        return deepcopy(array, memo)

    def view_output(self, out: Any) -> Dense:
        """`view`, or an error if writing to that would not change `out`."""
        return self.view(out, "out")

    def note_write(self, out: Any) -> None:  # noqa: B027
        """Tell the library that a kernel has written an array."""

    def is_trainable(self, array: Any) -> bool:
        """Whether a copy of the array's memory would lose a derivative."""
        return False

    def expects_backward(self, array: Any) -> bool:
        """Whether a backward pass through the array is likely. This is only a hint, of what is worth saving."""
        return False

    def needs_gradient(self, array: Any) -> bool:
        """Whether what is computed from the array now must be differentiable."""
        return False

    def is_traced(self, array: Any) -> bool:
        """Whether the array stands for others in a trace or a transform, so that its memory must not be read."""
        return False


class Parts(NamedTuple):
    """A matrix as the constructors take it, unchecked.

    For a batch, `shape` has three sizes and `first` two axes: an indptr for each item, or each entry's item and row.
    """

    format: str  # csr, csc or coo
    first: ArrayLike  # indptr or row
    second: ArrayLike  # indices or col
    data: ArrayLike | None
    shape: tuple[int, ...]


class SparseLibrary(ABC):
    """A kind of sparse matrix."""

    marker_attribute: str  # An attribute that all of its matrices have, and few dense arrays. Looking for it is quick.
    carries_gradients = False
    needs_sorted_rows = False

    @abstractmethod
    def recognises(self, a: object) -> bool:
        """Whether the matrix is of this kind."""

    @abstractmethod
    def parts(self, a: Any, name: str, *, differentiable: bool) -> Parts:
        """A matrix's or batch's own arrays, or else those of a conversion.

        If `differentiable`, `data` passes on a gradient.
        """

    @abstractmethod
    def like(self, a: Any, parts: Parts, data: Any) -> Any:
        """A matrix of the kind and format of `a`, with copies of its indices, and `data` of the same library."""

    @abstractmethod
    def from_rows(self, a: Any, rows: Parts, *, is_sorted: bool) -> Any:
        """A CSR matrix of the kind of `a`, which takes over valid arrays. No row has a column twice.

        Each array is NumPy's or this library's.
        """

    def keeps_parts(self, a: Any) -> bool:
        """Whether `parts` gives the matrix's own memory, and not that of a conversion."""
        return True

    def deepcopy(self, a: Any, memo: dict[int, Any]) -> Any:
        return deepcopy(a, memo)

    def merged(self, a: Any) -> Any:
        """The matrix without the duplicates that its library adds when it updates values."""
        return a

    def require_preparable(self, a: Any) -> None:  # noqa: B027
        """Refuse a matrix whose gradient a prepared one could not deliver."""


LIBRARIES: list[Library] = []
SPARSE_LIBRARIES: list[SparseLibrary] = []
