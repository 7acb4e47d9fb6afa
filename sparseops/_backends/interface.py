"""What a back end supplies, family by family, and the records that it is handed.

Callers have checked everything. Unless a function says otherwise:

- operands have the result's dtype, are aligned and in native byte order;
- each item along an operand's first axis is C-contiguous, and that axis has any stride;
- `out` is C-contiguous, not empty, and overlaps no operand; the kernel writes all of it;
- all index arrays of a call have one dtype: int32, or int64 once a size reaches 2**31.

A function that returns `object` may give a record of its call, for the back end's fast path.

A function whose result has a size that only counting can tell takes no `out`: it allocates and returns the result.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from sparseops._adapters.registry import Library
from sparseops._core.arrays import Dense, HostArray
from sparseops._core.broadcast import LoopNest, Shape
from sparseops._core.dtypes import DType
from sparseops._core.record import Record

A = TypeVar("A", bound=Dense)  # The back end's own kind of array.
_T = TypeVar("_T")

# Kernels know these by position, as do src_c/elementwise/operations.h and the enums of src_c/graph and src_cuda/graph.
ELEMENTWISE = (
    "maximum",
    "minimum",
    "remainder",
    "floor_divide",
    "pow",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "bitwise_not",
    "bitwise_left_shift",
    "bitwise_right_shift",
    "logical_right_shift",
)
MESSAGES = ("add", "sub", "mul", "div", "copy", "dot")
EXTREMES = ("max", "min")
REDUCTIONS = ("sum", "mean", *EXTREMES)
GROUP_REDUCTIONS = (*REDUCTIONS, "logsumexp")
# What a matrix's methods do to its values, in the order of src_cuda/entries, and how to do it to an array or a tensor.
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "copy": lambda values: values,
    "conjugate": operator.methodcaller("conj"),
    "negate": operator.neg,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


class Plans:
    """What a back end has prepared for a pattern, or for some values on it. Each family of kernels adds its fields.

    Threads may race to fill a field, with finished and equal values.
    """

    def __init__(self) -> None:
        # For a batch's values on its pattern with all items overlaid, by the number of items and the orientation.
        self.overlaid: dict[tuple[int, bool], Plans] = {}


class RowGroups(Generic[A]):
    """A pattern's entries grouped by one axis, which a kernel calls its rows. Entry order holds within a row."""

    __slots__ = ("indices", "indptr", "longest", "order", "plan")

    def __init__(self, indptr: A, indices: A, order: A | None) -> None:
        self.indptr = indptr  # (rows + 1,)
        self.indices = indices  # (nnz,): the index along the other axis
        self.order = order  # (nnz,): the entry's number in the matrix; None if that is its position here
        self.plan: Any = None  # The back end's own.
        self.longest: int | None = None  # No row has more entries than this.


class CompressedRows(NamedTuple, Generic[A]):
    """A sparse result, in new arrays. Its indices have 64 bits only if its sizes need them."""

    indptr: A
    indices: A
    values: A


class CheckedPattern(Protocol[A]):
    """Where a matrix has entries. A form is built when it is first asked for, so a back end asks for what it needs."""

    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def nnz(self) -> int: ...
    @property
    def compressed_axis(self) -> int | None:
        """The axis that the entries are stored by; None for coordinates."""

    @property
    def transposed(self) -> bool:
        """Whether this is the transpose of the stored entries. Both orientations have the same `plans`."""

    @property
    def plans(self) -> Any:
        """The back end's `pattern_plans`. None if the pattern serves a single call, so that preparing may not pay."""

    def ids(self, axis: int) -> A:
        """Each entry's index along an axis, in entry order."""

    def groups(self, axis: int) -> RowGroups[A]:
        """The entries grouped by their index along an axis."""

    def keep_index_width(self) -> None:
        """Have 64-bit indices handed over without narrowing. Call this before `ids` or `groups`."""


class SparseOperand(Protocol[A]):
    """The sparse side of a product."""

    @property
    def pattern(self) -> CheckedPattern[A]: ...
    @property
    def values(self) -> A | None:
        """The values as they are stored: in entry order, with any dtype and stride. None stands for ones."""

    @property
    def plans(self) -> Any:
        """The back end's `value_plans`; None unless later calls will have this pattern and this array of values."""

    @property
    def is_constant(self) -> bool:
        """Whether the contents of `values` never change between calls, so that a plan may hold a copy."""

    def values_as(self, dtype: DType, order: A | None = None) -> A | None:
        """The values contiguous and in that dtype: in entry order, or else in that of some `RowGroups`."""


class Epilogue(NamedTuple, Generic[A]):
    """Makes a product's result alpha * product + beta * input. For an integer result the two factors are ints."""

    alpha: complex
    beta: complex
    # None if beta is 0. It has the rank of `out` and any strides, and its axes of length 1 broadcast. It is either
    # apart from `out`, or the very same view.
    input: A | None


class Features(NamedTuple):
    """How the features of one result row come from those of an lhs and an rhs row."""

    nest: LoopNest  # Over the contiguous result row, with the two operands' strides in items.
    depth: int  # The length of the contiguous run that `dot` sums at each position; otherwise 1.


class Elementwise:
    """An elementwise call, apart from where its memory is. Records are kept and reused."""

    __slots__ = ("dtypes", "nest", "operation", "plan")

    def __init__(self, operation: str, dtypes: tuple[DType, DType, DType], nest: LoopNest) -> None:
        self.operation = operation  # One of ELEMENTWISE.
        self.dtypes = dtypes  # Of x, y and out. That of out is computed in; the others promote to it.
        self.nest = nest  # The strides of x, y and out, in bytes from each one's first element; any may be negative.
        self.plan: Any = None  # The back end's own.


# A row for each query and a column for each key. Duplicates count once. An array holds bools, in contiguous rows.
Mask: TypeAlias = CheckedPattern[A] | A


class MaskedAttention(NamedTuple, Generic[A]):
    """A call of masked attention.

    Its arrays are (*batch, heads, length, width), and only their last axis need be contiguous.

    Each head of `key` and `value` serves an equal run of those of `query`.
    """

    mask: Mask[A]
    query: A
    key: A
    value: A
    out: A
    softmax: A  # Of width 2, unrounded: each query's largest score, and the inverse of its softmax's denominator.
    scale: float
    dropout: float
    seed: A | None  # One int64, with no axes. None only if there is no dropout.


class MemoryKernels(Protocol[A]):
    """Allocation and copies. Arrays here may be empty, and have any strides."""

    def resolve_device(self, ordinal: int | None, /) -> str:
        """The name of a device that can be used; None is the calling thread's current one."""

    def empty(self, shape: Shape, dtype: DType, like: A, /) -> A:
        """An uninitialised C-contiguous array on the device of `like`, and from its library."""

    def copy(self, source: A, target: A, /) -> None:
        """Copy between arrays of one shape, with any dtypes; round once."""

    def broadcast(self, array: A, shape: Shape, /) -> A:
        """A view in a shape that the array broadcasts to."""

    def take(self, source: A, order: A, out: A, /) -> None:
        """out[i] = source[order[i]], for contiguous 1-D arrays of any dtype."""

    def is_contiguous(self, array: A, dtype: DType, from_axis: int, /) -> bool:
        """Whether `array` has that dtype, is aligned and native, and is C-contiguous from that axis on."""

    def is_writable(self, array: A, /) -> bool: ...
    def may_overlap(self, first: A, second: A, /) -> bool: ...
    def address_of(self, array: A, /) -> int:
        """The address of the array's first element."""

    def to_host(self, array: A, /) -> HostArray:
        """The values as a NumPy array, which may share the memory."""

    def from_host(self, host: HostArray, device: str, /) -> A:
        """A NumPy array's values on `device`, which may share the memory."""

    def once(self, source: A, function: Callable[..., _T], /, *arguments: object) -> _T:
        """Call a function whose result is cached for as long as `source` lasts. A launch plan need not repeat it."""

    def uninterrupted(self, function: Callable[..., _T], /, *arguments: object) -> _T:
        """Call a function whose kernels must not stop halfway, because they write the caller's `out`."""


class PatternKernels(Protocol[A]):
    """Checking and grouping index arrays, which are contiguous int32 or int64, and may be empty."""

    def first_outside(self, indices: A, limit: int, /) -> int:
        """The position of the first index not in [0, limit), or -1."""

    def copy_in_range(self, indices: A, limit: int, dtype: DType, /) -> A | None:
        """A contiguous copy, in `dtype`, of any vector of integers. None if one of them is not in [0, limit)."""

    def first_decrease(self, indptr: A, /) -> int:
        """The first i with indptr[i + 1] < indptr[i], or -1."""

    def expand(self, indptr: A, out: A, /) -> None:
        """Write each entry's row."""

    def group(self, keys: A, others: A, rows: int, is_kept: bool, /) -> RowGroups[A]:
        """Sort the entries stably by `keys`, which are below `rows`. `is_kept` says that later calls will use it."""


class Renumbered(NamedTuple, Generic[A]):
    """Index arrays with each id replaced by its position in `distinct`, the sorted distinct ids."""

    ids: Sequence[A]
    distinct: A


class EntryKernels(Protocol[A]):
    """The small jobs of a matrix's methods.

    Arrays may be empty. Results have the device and the library of the arguments.
    """

    FEW_IDS: int  # A table with a place for this many ids costs less than a call of `renumbered`.

    def ones(self, count: int, like: A, /) -> A:
        """A float64 vector of `count` ones."""

    def arange(self, count: int, dtype: DType, like: A, /) -> A:
        """0, 1, 2 and so on, in an index dtype."""

    def map_values(self, operation: str, values: A, scalars: Sequence[complex], /) -> A:
        """One of ARITHMETIC, in the dtype of the contiguous `values`, which it may return. Halves take no scalar."""

    def equal_places(self, first: A, second: A, /) -> A:
        """The int64 positions at which two contiguous index arrays of one dtype agree."""

    def nonzeros(self, dense: A, /) -> tuple[A, A, A, A]:
        """The indptr, indices and values of a 2-D array's non-zeros, and as int64 their places in C order."""

    def renumbered(self, indices: Sequence[A], /) -> Renumbered[A]:
        """Number the ids of contiguous index arrays together."""

    def longest_rows(self, arrays: Sequence[A], shape: tuple[int, int], compressed: bool, /) -> Sequence[int | None]:
        """`RowGroups.longest` along each axis. It may wait for the device, so it is asked when a pattern is made."""


class ProductKernels(Protocol[A]):
    def matmul(self, a: SparseOperand[A], x: A, out: A, epilogue: Epilogue[A] | None = None, /) -> object:
        """out = a @ x, for x (n,), (n, k) or (batch, n, k). Only an axis of length k need be contiguous.

        A batch has no epilogue.
        """

    def masked_matmul(self, mask: CheckedPattern[A], x: A, y: A, out: A, /) -> object:
        """out[e] = x[the row of e] . y[the column of e], for x (m, k) and y (n, k); k may be 0."""

    def matmul_takes_transposes(self, a: SparseOperand[A], out: A, /) -> bool:
        """Whether `matmul` takes this `out`, a matrix in Fortran order, with an x contiguous along either axis."""

    def matmul_folds_vectors(self, a: SparseOperand[A], dtype: DType, /) -> bool:
        """Whether `matmul` is as quick with a long stack of vectors as with a matrix that has them as columns."""

    def masked_matmul_takes_transposes(self, mask: CheckedPattern[A], depth: int, dtype: DType, /) -> bool:
        """Whether `masked_matmul` takes an x and a y that are contiguous along either axis."""


class SpgemmKernels(Protocol[A]):
    """Sparse times sparse. The matrices of a call may differ in their index dtypes."""

    def multiply(self, a: SparseOperand[A], b: SparseOperand[A], dtype: DType, /) -> CompressedRows[A]:
        """a @ b, with sorted rows, and one entry wherever any pair of entries meets."""

    def multiply_dense(self, a: SparseOperand[A], b: SparseOperand[A], out: A, /) -> None: ...
    def multiply_masked(self, a: SparseOperand[A], b: SparseOperand[A], mask: CheckedPattern[A], out: A, /) -> None:
        """out[e] = (a @ b)[the row of e, the column of e]."""

    def select(
        self,
        a: SparseOperand[A],
        b: SparseOperand[A],
        dtype: DType,
        k: int,
        threshold: float | None,
        by_column: bool,
        /,
    ) -> CompressedRows[A]:
        """The k largest entries above the threshold in each row of a @ b: largest first, or else `by_column`.

        A back end that has no kernel for it raises a ValueError.
        """


class GraphKernels(Protocol[A]):
    """Message passing. A graph's axis 0 is its sources, and its axis 1 its destinations."""

    def gsddmm(self, op: str, lhs: A, lhs_ids: A | None, rhs: A, rhs_ids: A | None, how: Features, out: A, /) -> object:
        """out[e] = lhs[lhs_ids[e]] op rhs[rhs_ids[e]], all 2-D; ids of None stand for e itself.

        `op` is add, sub, mul, div, dot or copy_lhs, for which rhs is lhs again.
        """

    def gspmm(
        self, graph: CheckedPattern[A], op: str, reduce: str, lhs: A, rhs: A, how: Features, argmax: A | None, out: A, /
    ) -> object:
        """Reduce lhs[source] op rhs[edge] at each destination, all 2-D; one with no edge gets 0.

        A copy gets its one operand twice. For max and min, `argmax` (like `out`, with the index dtype) receives the
        first edge that attains the result, NaN included, or -1 where there is none.
        """

    def edge_softmax(self, graph: CheckedPattern[A], logits: A, out: A, /) -> None:
        """Normalise C-contiguous logits (nnz, heads) over the edges of each destination."""


class GroupKernels(Protocol[A]):
    """Reductions over groups of the rows of `src`, which is 2-D and may have no rows.

    `src` holds floats or 64-bit integers. Indices are int32 or int64, as they came.

    An empty group gets 0, or -inf for logsumexp. `argmax` is as for `gspmm`, with rows for edges.
    """

    def count_groups(self, index: A, /) -> int:
        """One more than the largest index, or 0 if all are negative. The index need not have been checked."""

    def clamped(self, index: A, size: int, /) -> A | None:
        """An unchecked index clamped to [0, size), without waiting for the device. None if checking it is as quick."""

    def scatter(self, reduce: str, src: A, index: A, argmax: A | None, out: A, /) -> None:
        """Reduce row i into row index[i] of `out`."""

    def segment(self, reduce: str, src: A, indptr: A, argmax: A | None, out: A, /) -> None:
        """Reduce src[indptr[j]:indptr[j + 1]] into row j of `out`. `indptr` need not start at 0, or cover all."""

    def softmax(self, src: A, index: A, size: int, out: A, /) -> None:
        """Normalise C-contiguous floats over the rows of each of `size` groups."""


class ArgmaxKernels(Protocol[A]):
    """The gradients of max and min.

    `values` and `argmax` are 2-D and of one shape. `argmax` is C-contiguous, and may hold any numbers.
    """

    def spread_to_argmax(self, values: A, index: A, argmax: A, out: A, /) -> None:
        """out[i] = values[index[i]] where argmax[index[i]] is i, else 0. `values` is C-contiguous."""

    def sum_from_argmax(self, graph: CheckedPattern[A], values: A, argmax: A, out: A, /) -> None:
        """out[u] = the sum, over the edges e from u to any v, of values[v] where argmax[v] is e."""


class FusedArgmaxKernels(Protocol[A]):
    def argmax_products(
        self, graph: CheckedPattern[A], grad: A, argmax: A, lhs: A | None, rhs: A | None, gradients: Sequence[A], /
    ) -> None:
        """Both gradients of an extreme of lhs[source] * rhs[edge], each if the other factor is given.

        All are C-contiguous. `rhs` is (nnz, heads), and the others (nodes, heads, depth). Only axis 0 may be empty.
        """


class Window(NamedTuple):
    """A convolution's kernel along one axis of an image, which has that much padding before and after it."""

    taps: int
    step: int
    dilation: int
    before: int
    after: int

    def span(self) -> int:
        return self.dilation * (self.taps - 1) + 1

    def outputs(self, size: int) -> int:
        return (self.before + size + self.after - self.span()) // self.step + 1

    def positions(self, tap: int, outputs: int) -> slice:
        """The positions on the padded axis that one tap reads, over all `outputs` windows."""
        return slice(tap * self.dilation, tap * self.dilation + (outputs - 1) * self.step + 1, self.step)


Windows = tuple[Window, Window]


class LayerKernels(Protocol[A]):
    """Fused layers. Each function returns a record for the fast path, or None if it declines and does nothing."""

    def linear(self, weight: SparseOperand[A], input: A, bias: A | None, out: A, /) -> object:
        """out = input @ weight.T + bias. The operands may have any dtype and layout."""

    def convolve(
        self, weight: SparseOperand[A], images: A, bias: A | None, windows: Windows, channels_last: bool, out: A, /
    ) -> object:
        """`linear` on each window of images (items, channels, height, width), of any dtype and layout.

        `out` has the same axes, or else has its channels last.
        """


class AttentionKernels(Protocol[A]):
    """Fused attention.

    Except in `attention`, arrays may be empty. `gradients` receives those of query, key and value.
    """

    def attention(
        self, graph: CheckedPattern[A], query: A, key: A, value: A, scale: float, bias: A | None, out: A, /
    ) -> None:
        """Attention over a graph's edges.

        Operands are (nodes, heads, width), and the width of `query` may be 0. `bias` is (nnz, heads) or (nnz, 1).
        """

    def attention_gradients(
        self,
        graph: CheckedPattern[A],
        operands: Sequence[A],
        scale: float,
        bias: A | None,
        grad: A,
        gradients: Sequence[A],
        to_scores: A | None,
        /,
    ) -> None:
        """The backward pass of `attention`, whose `operands` are query, key and value.

        `to_scores` receives the unrounded gradient of each edge's score in each head.
        """

    def masked_attention(self, call: MaskedAttention[A], /) -> None:
        """Write `out` and `softmax`."""

    def masked_attention_gradients(self, call: MaskedAttention[A], grad: A, gradients: Sequence[A], /) -> None:
        """The backward pass of a `call` that has been run. `grad` is laid out like the call's operands."""

    def distinct_entries(self, mask: Mask[A], /) -> tuple[A, A]:
        """The row and the column of each distinct entry of a mask, as int64, in any order."""

    def dropout_survivors(self, mask: CheckedPattern[A], dropout: float, seed: A, out: A, /) -> None:
        """out[e, p] = whether `masked_attention` keeps entry e in the p-th matrix of its query."""


class GnnKernels(Protocol[A]):
    """The kernels of particular graph layers. Arrays here are C-contiguous.

    The `operands` of additive attention are key, query and edge, (length, heads, depth), and vector, (heads, depth).
    `edge` may be None.
    """

    def additive_weights(self, graph: CheckedPattern[A], operands: Sequence[A | None], slope: float, out: A, /) -> None:
        """The softmax, at each destination v, of vector[h] . leaky_relu(key[u, h] + query[v, h] + edge[e, h])."""

    def additive_gradients(
        self,
        graph: CheckedPattern[A],
        operands: Sequence[A | None],
        slope: float,
        weights: A,
        grad: A,
        gradients: Sequence[A],
        /,
    ) -> None:
        """The backward pass of `additive_weights`, from its `weights` and their `grad`.

        `gradients` receives those of the operands, and then of the scores. Any of them may be empty.
        """

    def sum_at_ties(self, graph: CheckedPattern[A], sources: A, destinations: A, terms: A | None, out: A, /) -> None:
        """out[v, k] = the sum of terms[u, k], or of ones, over the edges with sources[u, k] == destinations[v, k]."""


class ElementwiseKernels(Protocol):
    def elementwise(self, call: Elementwise, x: Any, y: Any, out: Any, keep_out: bool, /) -> bool:
        """out = x op y, as src_c/elementwise/scalar.h defines it, with any alignment and byte order.

        Only the arrays' addresses are needed. On any device, `x` or `y` may be a scalar: a NumPy array with no axes.
        `out` is not empty, and is either the very same view as an operand or apart from it.
        Returns True if an integer divisor is zero; `out` is then unchanged if `keep_out`, and otherwise anything.
        """


class CheckedCall(Protocol):
    """A call that has passed an operation's checks. The first six fields are the arguments of `FastPath.replay`."""

    operation: Any
    patterns: Sequence[Any]
    operands: Sequence[Any]
    options: Sequence[Any]
    out: object
    library: Library | None
    views: Sequence[Any]  # The operands, with the dense ones viewed.
    arguments: Sequence[Any]  # As the operation's `run` gets them.
    target: Dense | None  # A view of `out`.
    shape: Shape  # Of the first result.
    dtype: DType
    # After `run`: what a kernel returned, if that one call was all of the work and wrote the result itself.
    kernel_call: object

    def run(self) -> Sequence[Any]:
        """Do the work, and give views of the results."""


class FastPath(Protocol):
    """A back end's way to repeat a call without its checks and choices. Errors come from the general path alone."""

    def replay(
        self,
        operation: Any,
        patterns: Sequence[Any],
        operands: Sequence[Any],
        options: Sequence[Any],
        out: object,
        library: Library | None,
        /,
    ) -> Any:
        """Give what `_ops.call.execute` would, bit for bit; or None, having changed nothing.

        The arguments are unchecked, and may be on any device.
        """

    def record(self, job: CheckedCall, /) -> Sequence[Any]:
        """Give `job.run()`, and keep what `replay` needs for later calls with the same options and layouts."""


class Backend(Record, Generic[A]):
    """A device's kernels, by family.

    Each family is a module of the back end's folder, named as in src_c and src_cuda.
    """

    memory: MemoryKernels[A]
    pattern: PatternKernels[A]
    products: ProductKernels[A]
    graph: GraphKernels[A]
    attention: AttentionKernels[A]
    elementwise: ElementwiseKernels
    groups: GroupKernels[A]
    entries: EntryKernels[A]
    spgemm: SpgemmKernels[A]
    gnn: GnnKernels[A]
    argmax: ArgmaxKernels[A]
    fast_path: FastPath
    pattern_plans: Callable[[], Plans]  # These also serve as the value plans of a matrix without values.
    value_plans: Callable[[], Plans]
    # Without this kernel each element's factors are gathered first, which on the CPU takes 4 to 9 times as long.
    fused_argmax: FusedArgmaxKernels[A] | None
    layers: LayerKernels[A] | None  # Without it, layers are products, and a convolution copies its windows.


class UnpreparedKernels(Protocol):
    """Products of a SciPy matrix with a NumPy array, which check the matrix as they go and keep nothing of it.

    The arguments are unchecked. Unless all is plainly in order the result is None, and nothing has been changed.
    """

    def matmul(self, a: object, x: HostArray, out: object, /) -> HostArray | None:
        """a @ x, where x is a vector or a matrix."""

    def rmatmul(self, x: HostArray, a: object, out: object, /) -> HostArray | None:
        """x @ a, for the formats that the general path would have to convert."""

    def matmul_unprepared(
        self, indptr: object, indices: object, data: object, shape: object, axis: int, x: HostArray, /
    ) -> HostArray | None:
        """`matmul`, for the arrays of a matrix that is compressed along that axis."""


class HostRuntime(Protocol):
    """The threads and the instruction set that the host's kernels use."""

    ISA: str
    MAX_THREADS: int

    def set_threads(self, count: int, /) -> None: ...
    def get_threads(self) -> int: ...


class HostBackend(Backend[HostArray]):
    """The back end that every process has."""

    unprepared: UnpreparedKernels
    runtime: HostRuntime
    follow_limits: Callable[[], None]  # Makes threadpoolctl's limits hold, whatever number of threads is set.
