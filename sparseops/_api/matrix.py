"""CSR, CSC and COO."""

import copyreg
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from sparseops._adapters.dense import as_dtype, shape_of
from sparseops._adapters.registry import Parts
from sparseops._adapters.scipy import to_scipy
from sparseops._adapters.sparse import Foreign, as_foreign, sparse_library_of
from sparseops._api.pickling import from_state, state_of
from sparseops._api.products import Factor, matmul
from sparseops._api.sums import diagonal_of, sum_over, trace_of
from sparseops._backends.layout import to_host
from sparseops._core.arrays import ArrayLike, HostArray
from sparseops._core.dtypes import FLOAT64, INT64, DType, with_scalar
from sparseops._core.tracking import opaque
from sparseops._sparse.arithmetic import conjugated, is_scalar, mapped
from sparseops._sparse.array import SparseArray
from sparseops._sparse.batch import batch_on, is_batch, prepared_batch
from sparseops._sparse.matrix import SparseLike, is_sparse, matrix_on, pattern_from
from sparseops._sparse.nonzeros import nonzeros_of
from sparseops._sparse.pattern import Pattern
from sparseops._sparse.tied import Tied
from sparseops._sparse.values import Owned, array_of, host_values, read_only, reordered, values_from

__all__ = ["COO", "CSC", "CSR", "asparse"]

# A dense difference with more items than this takes long enough, and enough memory, to deserve a warning.
_LARGE_DENSE = 1 << 25


class Matrix(SparseArray):
    """What the three formats have in common."""

    def _load(self, parts: Parts, *, copy: bool) -> None:
        pattern = pattern_from(parts)
        self._join(pattern, values_from(parts.data, pattern, copy=copy))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self._pattern.shape

    @property
    def ndim(self) -> int:
        """2."""
        return 2

    @property
    def nnz(self) -> int:
        """The number of entries, duplicates and explicit zeros included."""
        return self._pattern.nnz

    @property
    def T(self) -> "Matrix":
        """The transpose, with the same entry order, values and caches. That of a CSR matrix is CSC."""
        return matrix_on(self._pattern.T, self._values)

    def with_data(self, data: ArrayLike | None) -> Any:
        """Return a matrix with the same pattern and caches, whose values are `data`, shared and not copied.

        Values of shape (b, nnz) give a `Batch` of b matrices, which all have this pattern.
        """
        if data is None or len(shape := shape_of(data, "data")) != 2:
            return self._with_values(values_from(data, self._pattern, copy=False))
        values = values_from(data, self._pattern, copy=False, items=(shape[0],))
        return batch_on(self._pattern, values, shape[0], shares_pattern=True)

    @opaque
    def tocsr(self) -> "CSR":
        """Return the entries grouped by row. Within a row they keep their order, and duplicates stay apart.

        Shared values stay shared. If they must be reordered, each call does that again.
        """
        if isinstance(self, CSR):
            return self
        pattern, order = self._pattern.resolve().by_rows()
        return matrix_on(pattern, reordered(self._values, pattern, order))

    @opaque
    def tocoo(self) -> "COO":
        """Return the same entries, in the same order, as coordinates."""
        if isinstance(self, COO):
            return self
        pattern = self._pattern.resolve().as_coordinates()
        return matrix_on(pattern, reordered(self._values, pattern, None))

    @opaque
    def to_scipy(self) -> Any:
        """Return a copy as a SciPy sparse array of the same format and entry order.

        A pattern's values are float64 ones. Half precision, which SciPy lacks, becomes float32.
        """
        pattern = self._pattern.resolve()
        data, (first, second) = host_values(self._operand(), pattern), map(to_host, pattern.arrays)
        return to_scipy(self._format, first, second, data, pattern.shape)

    @opaque
    def toarray(self) -> HostArray:
        """Return the matrix as a dense NumPy array, with duplicates summed; float64 for a pattern.

        If a sum of duplicates does not fit an integer or bool dtype, the array is int64, as products are.
        """
        matrix, dtype = self.to_scipy(), FLOAT64 if self.dtype is None else self.dtype
        stored = matrix.dtype
        wide = INT64 if stored.kind in "iub" else np.promote_types(stored, FLOAT64)
        if stored.itemsize < wide.itemsize and not matrix.has_canonical_format:
            matrix.data = matrix.data.astype(wide)
            matrix = matrix.tocsr() if matrix.format == "coo" else matrix
            matrix.sum_duplicates()
            if wide == INT64 and (matrix.data.astype(stored) != matrix.data).any():
                dtype = stored = INT64
            with np.errstate(over="ignore"):
                matrix.data = matrix.data.astype(stored)
        return matrix.toarray().astype(dtype, copy=False)

    @opaque
    def sum(self, axis: int | tuple[int, ...] | None = None) -> Any:
        """Return the sum of all entries, or with `axis` 0 that of each column and with 1 that of each row.

        Sums are of the values' kind. Those of integers or bools are int64, and those of a pattern float64.
        """
        return sum_over(self, axis)

    @opaque
    def diagonal(self) -> Any:
        """Return the main diagonal as a dense vector, with duplicates added as by `sum`."""
        return diagonal_of(self)

    @opaque
    def trace(self) -> Any:
        """Return the `sum` of the entries on the main diagonal."""
        return trace_of(self)

    def astype(self, dtype: Any) -> Self:
        """Return a matrix with the same pattern and caches, and a copy of the values in a NumPy or PyTorch dtype."""
        return self._mapped("copy", lambda _: as_dtype(dtype))

    def conj(self) -> Self:
        """Return the matrix of the values' complex conjugates."""
        if self._values is None:
            return self
        return self._mapped("conjugate", lambda dtype: dtype)

    def dot(self, x: Any) -> Any:
        """Return ``A @ x``, or ``A * x`` for a scalar."""
        return self * x if is_scalar(x) else matmul(self, x)

    def __matmul__(self, other: Factor) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: Factor) -> Any:
        return matmul(other, self)

    def __mul__(self, scalar: Any) -> Self:
        return self._mapped("multiply", lambda dtype: dtype, scalar) if is_scalar(scalar) else NotImplemented

    __rmul__ = __mul__

    def __truediv__(self, scalar: Any) -> Self:
        if not is_scalar(scalar):
            return NotImplemented
        return self._mapped("divide", lambda dtype: with_scalar(dtype, float), scalar)

    def __neg__(self) -> Self:
        return self._mapped("negate", _negated_dtype)

    @opaque
    def _mapped(self, operation: str, rule: Callable[[DType], DType], *scalars: Any) -> Self:
        return self._with_values(mapped(self, operation, rule, *scalars))

    def __sub__(self, dense: HostArray) -> HostArray:
        """A dense result, as in SciPy, whose `expm_multiply` subtracts a dense identity from any class but its own."""
        if not isinstance(dense, np.ndarray) or dense.shape != self.shape or self.device != "cpu":
            return NotImplemented
        if dense.size > _LARGE_DENSE:
            warnings.warn(
                f"subtracting an array makes the {self!r} dense. To keep it sparse in expm_multiply, call "
                "expm_multiply(aslinearoperator(a), b, traceA=a.trace()).",
                RuntimeWarning,
                stacklevel=2,
            )
        return self.toarray() - dense

    def matvec(self, x: ArrayLike) -> Any:
        """Return ``A @ x``. With `rmatvec`, `matmat`, `rmatmat` and calling, it serves SciPy's solvers."""
        return matmul(self, x)

    def rmatvec(self, x: Any) -> Any:
        """Return the product of the conjugate transpose with `x`."""
        if self.dtype is None or self.dtype.kind != "c":
            return matmul(self.T, x)
        return _conjugate(matmul(self.T, _conjugate(x)))

    matmat = __call__ = matvec
    rmatmat = rmatvec

    def __repr__(self) -> str:
        (rows, columns), values = self.shape, "pattern" if self.dtype is None else self.dtype
        return f"<{type(self).__name__} {rows}x{columns}, {self.nnz} entries, {values}, {self.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), state_of(self)  # type: ignore[attr-defined]

    def __setstate__(self, state: object) -> None:
        self._join(*from_state(self._format, state))


def _conjugate(x: Any) -> Any:
    return x.conj() if is_sparse(x) else conjugated(x, "x")


def _negated_dtype(dtype: DType) -> DType:
    if dtype.kind == "b":
        raise TypeError("a matrix of bools cannot be negated. Convert it with astype() first.")
    return dtype


class _Compressed(Matrix):
    def __init__(
        self,
        indptr: ArrayLike,
        indices: ArrayLike,
        data: ArrayLike | None = None,
        *,
        shape: tuple[int, int],
        copy: bool = True,
    ) -> None:
        self._load(Parts(self._format, indptr, indices, data, shape), copy=copy)

    @property
    def indptr(self) -> Any:
        """Where the entries of each row (CSR) or column (CSC) begin, and then their number."""
        return read_only(self._pattern.resolve().arrays[0])

    @property
    def indices(self) -> Any:
        """Each entry's column (CSR) or row (CSC)."""
        return read_only(self._pattern.resolve().arrays[1])


class CSR(_Compressed):
    """A sparse matrix stored row by row.

    Entries keep the order they came in. Unsorted indices, duplicates and explicit zeros are all valid.

    Parameters
    ----------
    indptr, indices : integer arrays
        Row ``i`` has the columns ``indices[indptr[i]:indptr[i + 1]]``. Both are copied and checked.
    data : array, optional
        A value for each entry. Without it the matrix is a pattern, which products read as ones.
    shape : pair of int
    copy : bool
        By default the values are copied, which lets kernels repack them for speed. With False, or for a tensor
        that requires a gradient, they are shared, and read afresh on each call.

    Examples
    --------
    >>> so.CSR([0, 1, 3], [2, 0, 1], [5.0, 6.0, 7.0], shape=(2, 3)).toarray()
    array([[0., 0., 5.],
           [6., 7., 0.]])
    """

    __module__ = "sparseops"  # Pickles name the class by its public path.
    _format = "csr"


class CSC(_Compressed):
    """A sparse matrix stored column by column. The parameters are those of `CSR`, with rows and columns swapped.

    Examples
    --------
    >>> so.CSC([0, 1, 3], [2, 0, 1], [5.0, 6.0, 7.0], shape=(3, 2)).T
    <CSR 2x3, 3 entries, float64, cpu>
    """

    __module__ = "sparseops"
    _format = "csc"


class COO(Matrix):
    """A sparse matrix stored as the `row` and `col` of each entry, in any order. Other parameters are as for `CSR`.

    Examples
    --------
    >>> so.COO([1, 0, 1], [0, 2, 0], [1.0, 2.0, 3.0], shape=(2, 3)).toarray()
    array([[0., 0., 2.],
           [4., 0., 0.]])
    """

    __module__ = "sparseops"
    _format = "coo"

    def __init__(
        self,
        row: ArrayLike,
        col: ArrayLike,
        data: ArrayLike | None = None,
        *,
        shape: tuple[int, int],
        copy: bool = True,
    ) -> None:
        self._load(Parts(self._format, row, col, data, shape), copy=copy)

    @property
    def row(self) -> Any:
        """Each entry's row."""
        return read_only(self._pattern.resolve().arrays[0])

    @property
    def col(self) -> Any:
        """Each entry's column."""
        return read_only(self._pattern.resolve().arrays[1])


@opaque
def asparse(a: SparseLike | ArrayLike, *, copy: bool = True) -> Any:
    """Prepare a matrix for repeated use: check it once, and keep what kernels learn about it.

    Parameters
    ----------
    a : sparse matrix or 2-D array
        In any SciPy format, a sparse PyTorch or CuPy matrix, or a `CSR`, `CSC` or `COO`. Of a dense array, the
        items that are not zero now become the entries. It may also be a 3-D sparse tensor or SciPy COO array.
    copy : bool
        Whether to copy the values, as for `CSR`. The pattern is always copied.

    Returns
    -------
    CSR, CSC, COO or Batch
        In the format and entry order of `a`. SciPy's other formats become COO, and a dense array CSR. Three axes give
        a `Batch`, whose entries are grouped by item.

    Examples
    --------
    >>> import scipy.sparse
    >>> so.asparse(scipy.sparse.eye_array(3, format="csr"))
    <CSR 3x3, 3 entries, float64, cpu>
    >>> so.asparse([[0, 5], [6, 0]]).data
    array([5, 6])
    """
    if isinstance(a, SparseArray):
        if not copy or a._values is None or isinstance(a._values, Owned) or a._values.is_trainable():
            return a
        return a._with_values(values_from(array_of(a._operand()), a._pattern, copy=True, items=a._items()))
    if sparse_library_of(a) is None:
        return nonzeros_of(a, copy=copy)
    return prepared_batch(a, copy=copy) if is_batch(a) else prepared_matrix(as_foreign(a, "a"), "a", copy=copy)


def prepared_matrix(foreign: Foreign, name: str, *, copy: bool) -> Matrix:
    """`asparse` of another library's matrix."""
    foreign.library.require_preparable(foreign.matrix)
    parts = foreign.parts(name)
    pattern, is_shared = pattern_from(parts, f"{name}."), not copy or foreign.is_trainable()
    values = values_from(parts.data, pattern, copy=not is_shared, name=f"{name}.data")
    # A traced pattern is that of one run of the traced code.
    return matrix_on(pattern, Tied(foreign, pattern.arrays) if is_shared and isinstance(pattern, Pattern) else values)
