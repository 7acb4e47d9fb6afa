"""The CPU's fast path. On small operands, the general path's checks outlast the kernel.

Where one kernel call is all that an operation did, that call is kept under a key of all that the general path may look
at: the options, the pattern's orientation, and each operand's kind, dtype, shape, strides and alignment. A later call
with an equal key would pass the same checks and choose the same kernel, so it runs that at once, with the same bits.
"""

import numpy as np

from sparseops._adapters.dense import as_dense, result_library
from sparseops._backends.interface import Elementwise

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t
from libc.string cimport memcmp

from sparseops._backends.cpu.elementwise cimport Loops
from sparseops._backends.cpu.graph cimport Messages
from sparseops._backends.cpu.products cimport Gather, dots
from sparseops._backends.cpu.runtime cimport address, empty, hold_interrupts

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    int PyArray_Pack(cnp.dtype dtype, void *item, object value) except -1


cdef enum:
    # Items of a matrix that NumPy copies in less time than the general path takes to decide how.
    SMALL_OPERAND = 2048
    # A program that uses more layouts than this with one operation and matrix, or with no matrix, starts over.
    KEPT_REPLAYS = 1024
    MOST_OPTIONS = 12
    MOST_AXES = 64
    # For the orientation, the options, and two operands and `out`, or three operands.
    KEY_WORDS = 1 + 2 * MOST_OPTIONS + 3 * (1 + 2 * MOST_AXES)


cdef class Replay:
    """A kernel call on two operands, which can be made again on others with the same layouts."""

    cdef bytes key
    cdef tuple stored_shape, axes  # A new result is allocated with that shape, and transposed unless `axes` is None.
    cdef cnp.dtype dtype
    cdef bint runs_in_place  # Whether `out` may be an operand.

    cdef bint adopt(self, left, right) except -1:
        """Whether the call can be made again from the operands as the general path was given them."""
        return True

    cdef bint run(self, left, right, cnp.ndarray out, bint keep_out) except -1:
        """False if the general path must take over. If `keep_out`, `out` is the caller's, and is then unchanged."""
        raise NotImplementedError


@cython.final
cdef class ProductReplay(Replay):
    """A product of a matrix with a dense operand, which has the layout of the kernel's own `x`."""

    cdef Gather gather
    cdef cnp.ndarray x
    cdef bint converts

    def __init__(self, Gather gather not None, cnp.ndarray x not None):
        self.gather, self.x = gather, x

    cdef bint adopt(self, left, right) except -1:
        self.converts, self.x = self.x is not right, None
        return not self.converts or right.ndim == 1 or right.size <= SMALL_OPERAND

    cdef bint run(self, left, right, cnp.ndarray out, bint keep_out) except -1:
        if self.converts:
            right = right.astype(self.dtype, "C")
        hold_interrupts(keep_out)
        try:
            self.gather.run(right, out)
        finally:
            hold_interrupts(-keep_out)
        return True


@cython.final
cdef class DotsReplay(Replay):
    """The dot products of some rows of `x` with some rows of `y`, which is the right operand's transpose."""

    cdef cnp.ndarray rows, columns
    cdef void *x
    cdef void *y

    def __init__(self, cnp.ndarray x, cnp.ndarray rows, cnp.ndarray y, cnp.ndarray columns):
        self.x, self.rows, self.y, self.columns = address(x), rows, address(y), columns

    cdef bint adopt(self, left, right) except -1:
        return self.x == address(left) and self.y == address(right)

    cdef bint run(self, left, right, cnp.ndarray out, bint keep_out) except -1:
        dots(left, self.rows, cnp.PyArray_Transpose(right, NULL), self.columns, out)
        return True


@cython.final
cdef class MessagesReplay(Replay):
    """A call of gsddmm or gspmm. A copy has one operand, which stands on both sides."""

    cdef Messages call

    def __init__(self, Messages call not None):
        self.call = call

    cdef bint adopt(self, left, right) except -1:
        return (
            self.call.messages.lhs.data == address_or(left, right)
            and self.call.messages.rhs.data == address_or(right, left)
        )

    cdef bint run(self, left, right, cnp.ndarray out, bint keep_out) except -1:
        self.call.run(address_or(left, right), address_or(right, left), address(out), NULL)
        return True


cdef inline void *address_or(cnp.ndarray array, cnp.ndarray other) noexcept:
    return address(other if array is None else array)


@cython.final
cdef class LoopsReplay(Replay):
    """An elementwise call, whose operands may be Python scalars."""

    cdef Loops loops

    def __init__(self, Loops loops not None):
        self.loops, self.runs_in_place = loops, True

    cdef bint run(self, left, right, cnp.ndarray out, bint keep_out) except -1:
        cdef cnp.npy_cdouble x_room, y_room
        cdef void *x
        cdef void *y
        try:
            x, y = start_or_pack(left, self.dtype, &x_room), start_or_pack(right, self.dtype, &y_room)
        except (OverflowError, TypeError):
            return False
        return not self.loops.run(x, y, address(out), keep_out)


cdef void *start_or_pack(operand, cnp.dtype dtype, void *room) except NULL:
    if type(operand) is cnp.ndarray:
        return cnp.PyArray_DATA(operand)
    PyArray_Pack(dtype, room, operand)
    return room


@cython.final
cdef class LayerReplay(Replay):
    """A call on a layer's values, input and bias, which the kernel takes in that order and before the result."""

    cdef object kernel
    cdef tuple operands

    def __init__(self, kernel, *operands):
        self.kernel, self.operands = kernel, operands


@cython.final
cdef class Replays:
    """The recorded calls of one operation, with one matrix or pattern or with none."""

    cdef dict by_key
    cdef Replay latest, previous  # A loop's calls, as with a matrix and its transpose, are found with no key object.
    cdef bint has_matrix  # Whether the left operand is a matrix's values, ...
    cdef cnp.ndarray values  # ... and their array, which is the same for all these calls. A pattern has none.

    def __init__(self, bint has_matrix, cnp.ndarray values):
        self.by_key, self.has_matrix, self.values = {}, has_matrix, values

    cdef Replay find(self, const int64_t *words, Py_ssize_t size):
        if has_key(self.latest, words, size):
            return self.latest
        if has_key(self.previous, words, size):
            return self.previous
        cdef Replay found = self.by_key.get(PyBytes_FromStringAndSize(<const char *>words, size))
        if found is not None:
            self.latest, self.previous = found, self.latest
        return found

    cdef void keep(self, Replay replay):
        if len(self.by_key) >= KEPT_REPLAYS:
            self.by_key.clear()
        self.by_key[replay.key] = replay


cdef inline bint has_key(Replay replay, const int64_t *words, Py_ssize_t size) noexcept:
    if replay is None or PyBytes_GET_SIZE(replay.key) != size:
        return False
    return memcmp(PyBytes_AS_STRING(replay.key), words, size) == 0


cdef dict without_pattern = {}
# The number by which a key names each string that has been an option.
cdef dict option_numbers = {}


cdef dict home_of(holder):
    """Where the calls on a pattern or on a matrix's values are kept, by their operation.

    None if it has no plans, or another back end's.
    """
    plans = getattr(holder, "plans", None)
    return None if plans is None else getattr(plans, "replays", None)


cdef int64_t *describe(operand, int64_t *words) noexcept:
    """Append all that the checks and the kernel depend on; NULL for what is not a plain array or a Python scalar."""
    cdef cnp.ndarray array
    cdef int axis, rank
    kind = type(operand)
    if kind is not cnp.ndarray:
        words[0] = -<int64_t><void *>kind
        return words + 1 if is_plain(operand) else NULL
    array = <cnp.ndarray>operand
    rank = cnp.PyArray_NDIM(array)
    words[0] = (
        <int64_t>cnp.PyArray_TYPE(array) << 16 | rank << 2 | cnp.PyArray_ISNOTSWAPPED(array) << 1
        | (cnp.PyArray_ISALIGNED(array) != 0)
    )
    for axis in range(rank):
        words[1 + 2 * axis] = cnp.PyArray_DIM(array, axis)
        words[2 + 2 * axis] = cnp.PyArray_STRIDE(array, axis)
    return words + 1 + 2 * rank


cdef inline bint is_plain(operand) noexcept:
    kind = type(operand)
    return kind is cnp.ndarray or operand is None or kind is int or kind is float or kind is bool or kind is complex


cdef Py_ssize_t write_key(int64_t *words, bint transposed, options, left, right, out) except -1:
    """The key's size in bytes, or 0 if the call can have none."""
    cdef int64_t *end = words + 1
    cdef int overflow = 0
    if len(options) > MOST_OPTIONS:
        return 0
    words[0] = transposed
    for option in options:
        end[0] = type(option) is str
        number = option_numbers.get(option) if end[0] else option
        if type(number) is not int:
            return 0
        end[1] = PyLong_AsLongLongAndOverflow(number, &overflow)
        if overflow:
            return 0
        end += 2
    end = describe(left, end)
    end = describe(right, end) if end else NULL
    end = describe(out, end) if end else NULL
    return (end - words) * sizeof(int64_t) if end else 0


cdef (char *, char *) extent(cnp.ndarray array) noexcept:
    cdef char *low = <char *>cnp.PyArray_DATA(array)
    cdef char *high = low + cnp.PyArray_ITEMSIZE(array)
    cdef int64_t span
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array)):
        span = (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)
        low += min(span, 0)
        high += max(span, 0)
    return low, high


cdef bint may_clash(Replay replay, operand, cnp.ndarray out) noexcept:
    if type(operand) is not cnp.ndarray or (replay.runs_in_place and operand is out):
        return False
    cdef (char *, char *) first = extent(operand), second = extent(out)
    return first[0] < second[1] and second[0] < first[1]


cdef object viewed(operand, operation, int position):
    """An operand that is not plain, as an array if that is cheap and has no effect. Otherwise as it is."""
    if cnp.PyArray_CheckScalar(operand) and not cnp.PyArray_Check(operand):
        return cnp.PyArray_FROM_O(operand)
    if not operation.patterns or isinstance(operand, (list, tuple)):  # Without a pattern, it may be on a GPU.
        return operand
    return as_dense(operand, operation.operands[position - operation.matrices])


def replay(operation, patterns, operands, options, out, library):
    if len(operands) == 3 and len(patterns) == 1 and out is None:
        return replay_layer(operation, patterns[0], operands, options, library)
    if len(operands) != 2 or len(patterns) > 1:
        return None
    left, right = operands
    cdef dict home = without_pattern
    cdef bint transposed = False
    if patterns:
        pattern = patterns[0]
        home = home_of(left if left is not None and operation.matrices else pattern)
        transposed = pattern.transposed
    cdef Replays replays = None if home is None else home.get(operation)
    if replays is None:
        return None
    cdef bint was_viewed = False
    if replays.has_matrix:
        left = replays.values
    elif not is_plain(left):
        left, was_viewed = viewed(left, operation, 0), True
    if not is_plain(right):
        right, was_viewed = viewed(right, operation, 1), True

    cdef int64_t words[KEY_WORDS]
    cdef Py_ssize_t size = write_key(words, transposed, options, left, right, out)
    cdef Replay found = replays.find(words, size) if size else None
    if found is None:
        return None
    if out is not None:
        if may_clash(found, left, out) or may_clash(found, right, out) or not cnp.PyArray_ISWRITEABLE(out):
            return None
        return out if found.run(left, right, out, True) else None
    cdef cnp.ndarray result = empty(found.stored_shape, found.dtype)
    if not found.run(left, right, result, False):
        return None
    if found.axes is not None:
        result = result.transpose(found.axes)
    if library is None and was_viewed and patterns:
        library = result_library(operands[replays.has_matrix:])
    return result if library is None else library.wrap(result)


cdef object replay_layer(operation, pattern, operands, options, library):
    """Replay a layer's call. Its values are an operand like the others, so the calls are kept with the pattern."""
    cdef dict home = home_of(pattern)
    cdef Replays replays = None if home is None else home.get(operation)
    if replays is None:
        return None
    values, input, bias = operands
    cdef int64_t words[KEY_WORDS]
    cdef Py_ssize_t size = write_key(words, pattern.transposed, options, values, input, bias)
    cdef LayerReplay found = replays.find(words, size) if size else None
    if found is None:
        return None
    cdef cnp.ndarray result = empty(found.stored_shape, found.dtype)
    found.kernel(values, input, bias, result)
    return result if library is None else library.wrap(result)


def record(job):
    results = job.run()
    call = job.kernel_call
    if type(call) is Elementwise:
        call = LoopsReplay(call.plan)
    elif type(call) is Messages:
        call = MessagesReplay(call)
    if type(call) is LayerReplay:
        keep_layer(call, job)
    elif call is not None and len(job.views) == 2 and len(job.patterns) <= 1:
        keep(call, job, results[0])
    return results


cdef void number_options(options):
    for option in options:
        if type(option) is str:
            option_numbers.setdefault(option, len(option_numbers))


cdef void keep_layer(LayerReplay call, job):
    weight, input, bias = job.arguments[:3]
    (values, kernels_input, kernels_bias), call.operands = call.operands, None
    cdef dict home = home_of(weight.pattern)
    if home is None or values is not weight.values or kernels_input is not input or kernels_bias is not bias:
        return
    number_options(job.options)
    cdef int64_t words[KEY_WORDS]
    cdef Py_ssize_t size = write_key(words, weight.pattern.transposed, job.options, values, input, bias)
    if size:
        call.key, call.dtype, call.stored_shape = PyBytes_FromStringAndSize(<char *>words, size), job.dtype, job.shape
        (<Replays>home.setdefault(job.operation, Replays(False, None))).keep(call)


cdef void keep(Replay call, job, cnp.ndarray result):
    operation, patterns = job.operation, job.patterns
    left, right = job.views
    cdef bint has_matrix = operation.matrices
    cdef dict home = home_of(patterns[0]) if patterns else without_pattern
    if home is not None and has_matrix and left is not None:
        home, left = home_of(left), getattr(left, "array", None)
    if home is None:
        return
    number_options(job.options)
    cdef int64_t words[KEY_WORDS]
    cdef Py_ssize_t size = write_key(words, patterns and patterns[0].transposed, job.options, left, right, job.target)
    if not (size and call.adopt(left, right)):
        return
    call.key = PyBytes_FromStringAndSize(<char *>words, size)
    call.dtype, call.stored_shape = job.dtype, job.shape
    if not cnp.PyArray_IS_C_CONTIGUOUS(result):
        order = np.argsort(np.negative((<object>result).strides), kind="stable")
        call.stored_shape = tuple([job.shape[axis] for axis in order])
        call.axes = tuple(order.argsort().tolist())
    if operation not in home:
        home[operation] = Replays(has_matrix, left if has_matrix else None)
    (<Replays>home[operation]).keep(call)
