"""CSR, CSC and COO: a pattern, possibly transposed, with values."""

import copyreg
import operator
import sys
from copy import deepcopy
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

import sparseops
from sparseops import _foreign
from sparseops._arrays import packed
from sparseops._backend import Dense, View
from sparseops._devices import export, move, parse_device
from sparseops._dispatch import backend
from sparseops._dtypes import FLOAT64, DType, native
from sparseops._libraries import Array, is_tensor
from sparseops._pattern import Pattern, checked_pattern
from sparseops._tracking import compiler_can_reach_matmul, is_trainable, needs_gradient, untraced
from sparseops._values import SparseTensorValues, Values, no_values, read_only

SparseLike: TypeAlias = Any  # One of our matrices, or a SciPy, PyTorch or CuPy sparse matrix.
_M = TypeVar("_M", bound="Matrix")

# Raise it when the pickled state changes, and keep reading the older ones.
PICKLE_VERSION = 1


class Matrix:
    """What the three formats have in common."""

    __slots__ = ("__weakref__", "_device", "_flip", "_pattern", "_shape", "_values")
    __array_ufunc__ = None  # Makes NumPy leave `array @ matrix` to us.

    _format: ClassVar[str]
    _index_names: ClassVar[tuple[str, str]]

    @untraced
    def _load(self, parts: _foreign.Parts, *, copy: bool, lasting: bool = True, prefix: str = "") -> Self:
        """Become the checked matrix with those parts. Messages put `prefix` before their names."""
        arrays = {prefix + name: array for name, array in zip(self._index_names, parts[1:3], strict=True)}
        flip = self._format == "csc"
        pattern = checked_pattern(
            arrays, parts.shape, compressed=self._format != "coo", transposed=flip, lasting=lasting
        )
        return self._join(pattern, flip, no_values(pattern).replaced(parts.data, copy=copy, name=prefix + "data"))

    def _join(self, pattern: Pattern, flip: bool, values: Values) -> Self:
        """Become a pattern, or with `flip` its transpose."""
        self._pattern, self._flip, self._values = pattern, flip, values
        self._shape = (pattern.shape[1], pattern.shape[0]) if flip else pattern.shape
        self._device: str = pattern.arrays[1].device
        return self

    def _sibling(self, kind: type[_M], flip: bool, values: Values) -> _M:
        """A matrix on the same pattern. This reads no array, so `torch.compile` can trace it."""
        other = object.__new__(kind)
        other._pattern, other._flip, other._values, other._device = self._pattern, flip, values, self._device
        other._shape = self._shape if flip == self._flip else (self._shape[1], self._shape[0])
        return other

    def _ids(self, axis: int) -> Dense:
        return self._pattern.ids(axis ^ self._flip)

    def _view(self, axis: int) -> View:
        return self._pattern.view(axis ^ self._flip)

    def _index_arrays(self) -> tuple[Dense, Dense]:
        first, second = self._pattern.arrays
        return (second, first) if self._flip and self._format == "coo" else (first, second)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self._shape

    @property
    def nnz(self) -> int:
        """The number of entries, duplicates and explicit zeros included."""
        return self._pattern.nnz

    @property
    @untraced
    def dtype(self) -> DType | None:
        """The NumPy dtype of the values; None for a pattern."""
        dense = self._values.read()
        return None if dense is None else native(dense.dtype)

    @property
    def device(self) -> str:
        """``"cpu"`` or ``"cuda:N"``."""
        return self._device

    @property
    def data(self) -> Array | None:
        """The values in entry order; None for a pattern. Unless they are shared, this is read-only or a copy."""
        return self._values.for_caller(self._device)

    @property
    def T(self) -> "Matrix":
        """The transpose, with the same entry order, values and caches. That of a CSR matrix is CSC."""
        kind = {"csr": CSC, "csc": CSR, "coo": COO}[self._format]
        return self._sibling(kind, not self._flip, self._values)

    def with_data(self, data: Array | None) -> Self:
        """Return a matrix with the same pattern and caches, whose values are `data`, shared and not copied."""
        return self._sibling(type(self), self._flip, self._values.replaced(data, copy=False))

    @untraced
    def tocsr(self) -> "CSR":
        """Return the entries grouped by row. Within a row they keep their order, and duplicates stay apart."""
        if isinstance(self, CSR):
            return self
        view = self._view(0)
        pattern = self._rearranged((view.indptr, view.indices), compressed=True)
        return _blank(CSR)._join(pattern, False, self._values.reordered(pattern, view.order))

    @untraced
    def tocoo(self) -> "COO":
        """Return the same entries, in the same order, as coordinates."""
        if isinstance(self, COO):
            return self
        pattern = self._rearranged((self._ids(0), self._ids(1)), compressed=False)
        return _blank(COO)._join(pattern, False, self._values.reordered(pattern, None))

    def _rearranged(self, arrays: tuple[Dense, Dense], *, compressed: bool) -> Pattern:
        dtype = np.promote_types(self._pattern.arrays[1].dtype, self._pattern.index_dtype)
        converted = packed(arrays[0], dtype), packed(arrays[1], dtype)
        return Pattern(converted, self._shape, compressed=compressed, lasting=True)

    @untraced
    def to(self, device: str) -> Self:
        """Return the matrix on ``"cpu"``, ``"cuda"`` or ``"cuda:N"``; itself if it is already there."""
        target = parse_device(device)
        if target == self._device:
            return self
        old, dense, shared = self._pattern, self._values.read(), self._values.shared
        arrays = move(old.arrays[0], target), move(old.arrays[1], target)
        pattern = Pattern(arrays, old.shape, compressed=old.compressed, lasting=True)
        data = shared.to(target) if is_tensor(shared) else None if dense is None else export(move(dense, target))
        return _blank(type(self))._join(pattern, self._flip, no_values(pattern).replaced(data, copy=True))

    def _host_arrays(self) -> list[Any]:
        to_host = backend(self._device).to_host
        return [None if dense is None else to_host(dense) for dense in (*self._index_arrays(), self._values.read())]

    @untraced
    def to_scipy(self) -> Any:
        """Return a copy as a SciPy sparse array of the same format and entry order.

        A pattern's values are float64 ones. Half precision, which SciPy lacks, becomes float32.
        """
        import scipy.sparse

        if needs_gradient(self._values.shared):
            raise ValueError(
                "the matrix's values require a gradient, which a SciPy or NumPy copy would lose. "
                "Convert matrix.with_data(matrix.data.detach()), or do it under torch.no_grad()."
            )
        first, second, data = self._host_arrays()
        data = np.ones(self.nnz) if data is None else _foreign.scipy_values(data)
        first, second = first.copy(), second.copy()
        arrays = (data, (first, second)) if self._format == "coo" else (data, second, first)
        return getattr(scipy.sparse, f"{self._format}_array")(arrays, shape=self._shape)

    @untraced
    def toarray(self) -> NDArray[Any]:
        """Return the matrix as a dense NumPy array, with duplicates summed; float64 for a pattern."""
        return self.to_scipy().toarray().astype(FLOAT64 if self.dtype is None else self.dtype, copy=False)

    def __matmul__(self, other: Array) -> Array:
        return sparseops.matmul(self, other)

    def __rmatmul__(self, other: Array) -> Array:
        return sparseops.matmul(other, self)

    @property
    def __torch_function__(self) -> Any:
        """Lets `torch.compile` trace ``@``. It is hidden otherwise, or PyTorch would take the matrix for a tensor."""
        if not compiler_can_reach_matmul():
            raise AttributeError("__torch_function__")
        return _torch_matmul

    def matvec(self, x: Array) -> Array:
        """Return ``A @ x``. With `rmatvec`, `matmat`, `rmatmat` and calling, it serves SciPy's solvers."""
        return sparseops.matmul(self, x)

    def rmatvec(self, x: Array) -> Array:
        """Return the product of the conjugate transpose with `x`."""
        if self.dtype is None or self.dtype.kind != "c":
            return sparseops.matmul(self.T, x)
        return sparseops.matmul(self.T, x.conj() if hasattr(x, "conj") else np.conj(x)).conj()

    matmat = __call__ = matvec
    rmatmat = rmatvec

    def __repr__(self) -> str:
        values = "pattern" if self.dtype is None else self.dtype
        return f"<{type(self).__name__} {self._shape[0]}x{self._shape[1]}, {self.nnz} entries, {values}, {self.device}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Only shared values can change. Copying them through `memo` keeps a model's matrix tied to its parameter."""
        shared = self._values.shared
        return self if shared is None else self.with_data(deepcopy(shared, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = dict(zip((*self._index_names, "data"), self._host_arrays(), strict=True))
        state = {"version": PICKLE_VERSION, "shape": self._shape, "device": self._device, **arrays}
        if is_trainable(self._values.shared):  # A model that is saved whole keeps its matrix tied to its parameter.
            state["data"] = self._values.shared
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __setstate__(self, state: Any) -> None:
        version = state.get("version") if isinstance(state, dict) else None
        if type(version) is not int or version != PICKLE_VERSION:
            raise ValueError(
                f"the pickled matrix has format version {version!r}, but this release reads version {PICKLE_VERSION}. "
                "Upgrade sparseops."
            )
        keys = (*self._index_names, "data", "shape", "device")
        if missing := [key for key in keys if key not in state]:
            raise ValueError(f"the pickled matrix lacks its {', '.join(missing)}")
        parts = _foreign.Parts(self._format, *(state[key] for key in keys[:4]))
        if is_tensor(parts.data):  # PyTorch has chosen the device, perhaps by map_location.
            moved = self._load(parts._replace(data=None), copy=True).to(parts.data.device).with_data(parts.data)
        else:
            moved = self._load(parts, copy=True).to(state["device"])
        self._join(moved._pattern, moved._flip, moved._values)


class _Compressed(Matrix):
    __slots__ = ()
    _index_names = ("indptr", "indices")

    def __init__(
        self, indptr: Array, indices: Array, data: Array | None = None, *, shape: tuple[int, int], copy: bool = True
    ) -> None:
        self._load(_foreign.Parts(self._format, indptr, indices, data, shape), copy=copy)

    @property
    def indptr(self) -> Array:
        """Where the entries of each row (CSR) or column (CSC) begin, and then their number."""
        return read_only(self._pattern.arrays[0])

    @property
    def indices(self) -> Array:
        """Each entry's column (CSR) or row (CSC)."""
        return read_only(self._pattern.arrays[1])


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

    __slots__ = ()
    __module__ = "sparseops"  # Pickles name the class by its public path.
    _format = "csr"


class CSC(_Compressed):
    """A sparse matrix stored column by column. The parameters are those of `CSR`, with rows and columns swapped.

    Examples
    --------
    >>> so.CSC([0, 1, 3], [2, 0, 1], [5.0, 6.0, 7.0], shape=(3, 2)).T
    <CSR 2x3, 3 entries, float64, cpu>
    """

    __slots__ = ()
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

    __slots__ = ()
    __module__ = "sparseops"
    _format = "coo"
    _index_names = ("row", "col")

    def __init__(
        self, row: Array, col: Array, data: Array | None = None, *, shape: tuple[int, int], copy: bool = True
    ) -> None:
        self._load(_foreign.Parts(self._format, row, col, data, shape), copy=copy)

    @property
    def row(self) -> Array:
        """Each entry's row."""
        return read_only(self._index_arrays()[0])

    @property
    def col(self) -> Array:
        """Each entry's column."""
        return read_only(self._index_arrays()[1])


_blank = object.__new__
_FORMATS: dict[str, type[Matrix]] = {"csr": CSR, "csc": CSC, "coo": COO}


def _torch_matmul(function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    tensor = sys.modules["torch"].Tensor
    if function is tensor.__rmatmul__:
        return sparseops.matmul(args[1], args[0])
    if function in (tensor.matmul, tensor.__matmul__, operator.matmul) and not kwargs:
        return sparseops.matmul(*args)
    return NotImplemented


def is_sparse(a: object) -> bool:
    """Whether it is one of our matrices or another library's."""
    return isinstance(a, Matrix) or _foreign.is_foreign(a)


def foreign_parts(a: SparseLike, name: str) -> _foreign.Parts:
    """Take apart an argument that is not one of our matrices."""
    if not _foreign.is_foreign(a):
        raise TypeError(
            f"{name} must be a sparse matrix (of sparseops, SciPy, PyTorch or CuPy), but it is a {type(a).__name__}"
        )
    return _foreign.parts_of(a, name)


def borrow(parts: _foreign.Parts, name: str) -> Matrix:
    """Check another library's matrix, and use its arrays in place for one call."""
    return _blank(_FORMATS[parts.format])._load(parts, copy=False, lasting=False, prefix=f"{name}.")


def as_matrix(a: SparseLike, name: str) -> Matrix:
    """A sparse argument as one of our matrices."""
    return a if isinstance(a, Matrix) else borrow(foreign_parts(a, name), name)


@untraced
def prepare(a: SparseLike, name: str, *, copy: bool = True) -> Matrix:
    """Check another library's matrix, and make one of ours that may outlive the call."""
    parts = foreign_parts(a, name)
    return _blank(_FORMATS[parts.format])._load(parts, copy=copy, prefix=f"{name}.")


def matrix_on(values: Values, flip: bool) -> Matrix:
    """The matrix that has those values, or with `flip` its transpose."""
    kind = (CSC if flip else CSR) if values.pattern.compressed else COO
    return _blank(kind)._join(values.pattern, flip, values)


def values_of(a: SparseLike) -> Array | None:
    """The array through which a gradient could reach a sparse argument."""
    return a._values.shared if isinstance(a, Matrix) else a


@untraced
def asparse(a: SparseLike, *, copy: bool = True) -> Matrix:
    """Prepare a matrix for repeated use: check it once, and keep what kernels learn about it.

    Parameters
    ----------
    a : sparse matrix
        In any SciPy format, a sparse PyTorch or CuPy matrix, or a `CSR`, `CSC` or `COO`.
    copy : bool
        Whether to copy the values, as for `CSR`. The pattern is always copied.

    Returns
    -------
    CSR, CSC or COO
        In the format and entry order of `a`. SciPy's other formats become COO.

    Examples
    --------
    >>> import scipy.sparse
    >>> so.asparse(scipy.sparse.eye_array(3, format="csr"))
    <CSR 3x3, 3 entries, float64, cpu>
    """
    if is_trainable(a) and a.is_sparse and not a.is_coalesced():
        raise ValueError("PyTorch has no gradient for the values of an uncoalesced tensor. Pass a.coalesce().")
    if not isinstance(a, Matrix):
        matrix = prepare(a, "a", copy=copy)
        if is_trainable(a):
            return matrix._sibling(type(matrix), matrix._flip, SparseTensorValues(matrix._values, a))
        return matrix
    if not copy or a._values.shared is None or is_trainable(a._values.shared):
        return a
    return a._sibling(type(a), a._flip, a._values.replaced(a._values.shared, copy=True))
