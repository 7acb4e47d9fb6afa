"""What a device's back end (`_cpu`, `_cuda`) supplies, and the records that it is handed.

Callers have checked everything. Unless a method says otherwise:

- operands have the result's dtype, are aligned and in native byte order;
- each item along an operand's first axis is C-contiguous, and that axis has any stride;
- `out` is C-contiguous, not empty, and overlaps no operand; the kernel writes all of it;
- all index arrays of a call have one dtype: int32, or int64 once a size reaches 2**31.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from sparseops._broadcast import LoopNest, Shape
from sparseops._dtypes import DType

# An np.ndarray, or on a GPU a `_cuda.DeviceArray`. The layers above the back ends use only what both have: shape,
# strides, dtype, ndim, size, itemsize, device, T, transpose, reshape (where no copy is needed) and [integer].
Dense: TypeAlias = Any


@dataclass(slots=True, eq=False)
class View:
    """A pattern's entries grouped by one axis, which a kernel calls its rows. Entry order holds within a row."""

    indptr: Dense  # (rows + 1,)
    indices: Dense  # (nnz,): the index along the other axis
    order: Dense | None  # (nnz,): the entry's number in the matrix; None if that is its position here
    plan: Any = None  # The back end's own cache. Threads may race to fill it, with equal values.


@dataclass(slots=True, eq=False)
class Factor:
    """The sparse side of a product."""

    view: View
    values: Dense | None  # (nnz,) contiguous, in the view's order; None for ones
    lasting: bool  # The values never change, and the record is kept, so repacking them pays.
    packed: Any = None  # The back end's own cache.


class Features(NamedTuple):
    """How the features of one result row come from those of an lhs and an rhs row."""

    nest: LoopNest  # Over the contiguous result row, with the two operands' strides in items.
    depth: int  # The length of the contiguous run that `dot` sums at each position; otherwise 1.


@dataclass(slots=True, eq=False)
class Elementwise:
    """An elementwise call, apart from where its memory is. Records are kept and reused."""

    operation: str  # A key of `_dispatch.ELEMENTWISE`.
    dtypes: tuple[DType, DType, DType]  # Of x, y and out. That of out is computed in; the others promote to it.
    nest: LoopNest  # The strides of x, y and out, in bytes from each one's first element; any may be negative.
    packed: Any = None  # The back end's own cache.


class Backend(Protocol):
    """The functions of a back end's module."""

    def empty(self, shape: Shape, dtype: DType, like: Dense) -> Dense:
        """An uninitialised C-contiguous array on the device of `like`, and from its library."""

    def copy(self, source: Dense, target: Dense) -> None:
        """Copy between arrays of one shape, which may be empty, with any strides and dtypes; round once."""

    def is_packed(self, array: Dense, dtype: DType, from_axis: int) -> bool:
        """Whether it has that dtype, is aligned and native, and is C-contiguous from that axis on."""

    def overlap(self, first: Dense, second: Dense) -> bool:
        """Whether two arrays may share memory."""

    def start_of(self, array: Dense) -> int:
        """The address of the first element."""

    def to_host(self, array: Dense) -> Any:
        """The values as a NumPy array, which may share the memory."""

    def first_outside(self, indices: Dense, limit: int) -> int:
        """The position of the first of contiguous int32 or int64 indices not in [0, limit), or -1."""

    def first_fall(self, indptr: Dense) -> int:
        """The first i with indptr[i + 1] < indptr[i], or -1."""

    def expand(self, indptr: Dense, out: Dense) -> None:
        """Write each entry's row. `out` may be empty."""

    def group(self, keys: Dense, others: Dense, view: View) -> None:
        """Fill the three arrays of `view` by a stable sort of the entries on `keys`. There may be none."""

    def take(self, source: Dense, order: Dense, out: Dense) -> None:
        """out[i] = source[order[i]], for contiguous 1-D arrays of any dtype, which may be empty."""

    def mv(self, a: Factor, x: Dense, out: Dense) -> None:
        """out (m,) = a @ x (n,)."""

    def matmul(self, a: Factor, x: Dense, out: Dense) -> None:
        """out (batch, m, k) = a @ x (batch, n, k). The first two axes of `x` have any strides."""

    def masked_matmul(self, x: Dense, rows: Dense, y: Dense, cols: Dense, out: Dense) -> None:
        """out[e] = x[rows[e]] . y[cols[e]], for x (m, k) and y (n, k); k may be 0."""

    def gsddmm(
        self, op: str, lhs: Dense, lhs_ids: Dense | None, rhs: Dense, rhs_ids: Dense | None, how: Features, out: Dense
    ) -> None:
        """out[e] = lhs[lhs_ids[e]] op rhs[rhs_ids[e]], all 2-D; ids of None stand for e itself.

        `op` is add, sub, mul, div, dot or copy_lhs, for which rhs is lhs again.
        """

    def gspmm(
        self, op: str, reduce: str, view: View, lhs: Dense, rhs: Dense, how: Features, out: Dense, winners: Dense | None
    ) -> None:
        """Reduce lhs[source] op rhs[edge] over each row of `view`, all 2-D; an empty row gives 0.

        A copy gets its one operand twice. For max and min, `winners` (like `out`, with the index dtype) receives the
        first edge that attains the result, NaN included, or -1 in an empty row.
        """

    def edge_softmax(self, view: View, ids: Dense, logits: Dense, out: Dense) -> None:
        """Normalise C-contiguous logits (nnz, heads) over each row of `view`; ids[e] is the row of edge e."""

    def attention(
        self,
        view: View,
        query: Dense,
        key: Dense,
        value: Dense,
        scale: float,
        bias: Dense | None,
        out: Dense,
    ) -> None:
        """Fused attention over each row of `view`. Operands are (nodes, heads, width); query's width may be 0.

        `bias` is (nnz, heads) or (nnz, 1).
        """

    def elementwise(self, call: Elementwise, x: Dense, y: Dense, out: Dense, keep_out: bool) -> bool:
        """out = x op y, as src_c/elementwise/scalar.h defines it, with any alignment and byte order.

        Only the arrays' addresses are needed. On any device, `x` or `y` may be a scalar: a NumPy array with no axes.
        `out` is not empty, and is either the very same view as an operand or apart from it.
        Returns True if an integer divisor is zero; `out` is then unchanged if `keep_out`, and otherwise anything.
        """
