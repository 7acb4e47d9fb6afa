"""Elementwise kernels, and a memory of checked calls that lets short NumPy arrays skip Python."""

from sparseops._dispatch import ELEMENTWISE

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t

from sparseops._backends.cpu.runtime cimport (
    check_interrupt, dtype_code, empty, hold_interrupts, isa, require_memory, so_team, team)

cnp.import_array()


cdef extern from "elementwise/elementwise.h" nogil:
    enum: SO_X, SO_Y, SO_OUT, SO_OPERANDS, SO_MAX_LOOPS
    ctypedef int so_operation

    ctypedef struct so_level:
        int64_t size
        int64_t strides[3]

    ctypedef struct so_elementwise_call:
        int isa
        so_operation operation
        int dtypes[3]
        bint swapped[3]
        int rank
        so_level *loops

    bint so_run_elementwise(const so_team *, const so_elementwise_call *, char **, bint)


cdef extern from "numpy/arrayobject.h":
    int PyArray_Pack(cnp.dtype dtype, void *item, object value) except -1


cdef enum:
    # Below this many items, handing the interpreter to another thread costs more than the work.
    RELEASE_FROM_ITEMS = 512
    # A program that uses more layouts than this starts over.
    REMEMBERED_CALLS = 1024
    KEY_WORDS = 1 + SO_OPERANDS * (1 + 2 * SO_MAX_LOOPS)

CODES = {operation: code for code, operation in enumerate(ELEMENTWISE)}


@cython.final
cdef class Packed:
    """An `Elementwise` record as the kernels read it."""

    cdef so_elementwise_call call
    cdef bint is_short

    def __cinit__(self, record):
        sizes, strides = record.nest
        self.call.loops = <so_level *>PyMem_Malloc(len(sizes) * sizeof(so_level))
        require_memory(self.call.loops != NULL)
        self.call.isa, self.call.operation, self.call.rank = isa, CODES[record.operation], len(sizes)
        items = 1
        for loop, size in enumerate(sizes):
            self.call.loops[loop].size = size
            items *= size
        for operand, dtype in enumerate(record.dtypes):
            self.call.dtypes[operand], self.call.swapped[operand] = dtype_code(dtype), not dtype.isnative
            for loop, stride in enumerate(strides[operand]):
                self.call.loops[loop].strides[operand] = stride
        self.is_short = items < RELEASE_FROM_ITEMS

    def __dealloc__(self):
        PyMem_Free(self.call.loops)

    cdef bint run(self, void *x, void *y, void *out, bint keep_out) except -1:
        cdef bint found_zero
        cdef char *data[3]
        data[0], data[1], data[2] = <char *>x, <char *>y, <char *>out
        hold_interrupts(keep_out)
        if self.is_short:
            found_zero = so_run_elementwise(team, &self.call, data, keep_out)
        else:
            with nogil:
                found_zero = so_run_elementwise(team, &self.call, data, keep_out)
        hold_interrupts(-keep_out)
        check_interrupt()
        return found_zero


def elementwise(call, cnp.ndarray x, cnp.ndarray y, cnp.ndarray out, bint keep_out):
    if call.packed is None:
        call.packed = Packed(call)
    cdef Packed packed = call.packed
    return packed.run(cnp.PyArray_DATA(x), cnp.PyArray_DATA(y), cnp.PyArray_DATA(out), keep_out)


def start_of(cnp.ndarray array):
    return <size_t>cnp.PyArray_DATA(array)


@cython.final
cdef class Remembered:
    cdef Packed packed
    cdef tuple stored_shape, axes
    cdef cnp.dtype dtype


cdef dict remembered = {operation: {} for operation in ELEMENTWISE}


cdef int64_t *describe(object argument, int64_t *words) noexcept:
    """Append all that the checks and the plan depend on; NULL for what is not a plain array or scalar."""
    cdef cnp.ndarray array
    cdef int axis, rank
    kind = type(argument)
    if kind is not cnp.ndarray:
        words[0] = -<int64_t><void *>kind
        is_plain = argument is None or kind is int or kind is float or kind is bool or kind is complex
        return words + 1 if is_plain else NULL
    array = <cnp.ndarray>argument
    rank = cnp.PyArray_NDIM(array)
    words[0] = <int64_t>cnp.PyArray_TYPE(array) << 16 | rank << 1 | cnp.PyArray_ISNOTSWAPPED(array)
    for axis in range(rank):
        words[1 + 2 * axis] = cnp.PyArray_DIM(array, axis)
        words[2 + 2 * axis] = cnp.PyArray_STRIDE(array, axis)
    return words + 1 + 2 * rank


cdef bytes key_of(x, y, axis, out):
    cdef int64_t words[KEY_WORDS]
    cdef int64_t *end = NULL
    if type(axis) is int and -1 <= axis <= SO_MAX_LOOPS:
        words[0] = axis
        end = describe(x, words + 1)
    end = describe(y, end) if end else NULL
    end = describe(out, end) if end else NULL
    return PyBytes_FromStringAndSize(<char *>words, (end - words) * sizeof(int64_t)) if end else None


cdef object as_plain(argument):
    """A NumPy scalar behaves as an array with no axes."""
    if type(argument) is not cnp.ndarray and cnp.PyArray_CheckScalar(argument) and not cnp.PyArray_Check(argument):
        return cnp.PyArray_FROM_O(argument)
    return argument


def remember(str operation, x, y, axis, out, call, tuple stored_shape, tuple axes):
    """Note that these arguments passed every check, and that `elementwise` then ran `call`."""
    cdef dict calls = remembered[operation]
    cdef Remembered entry
    key = key_of(as_plain(x), as_plain(y), axis, out)
    if key is not None:
        entry = Remembered()
        entry.packed, entry.stored_shape, entry.axes = call.packed, stored_shape, axes
        entry.dtype = call.dtypes[SO_OUT].newbyteorder("=")
        if len(calls) >= REMEMBERED_CALLS:
            calls.clear()
        calls[key] = entry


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


cdef bint may_clash(argument, cnp.ndarray out) noexcept:
    if type(argument) is not cnp.ndarray or argument is out:
        return False
    cdef (char *, char *) first = extent(argument), second = extent(out)
    return first[0] < second[1] and second[0] < first[1]


cdef void *start_or_pack(argument, cnp.dtype dtype, void *room) except NULL:
    if type(argument) is cnp.ndarray:
        return cnp.PyArray_DATA(argument)
    PyArray_Pack(dtype, room, argument)
    return room


def repeat(str operation, x, y, axis, out):
    """The result, if a call like this one has been remembered and nothing is amiss. Otherwise None."""
    cdef cnp.npy_cdouble x_room, y_room
    cdef void *left
    cdef void *right
    cdef cnp.ndarray result
    x, y = as_plain(x), as_plain(y)
    cdef Remembered entry = (<dict>remembered[operation]).get(key_of(x, y, axis, out))
    if entry is None:
        return None
    if out is not None and (may_clash(x, out) or may_clash(y, out) or not cnp.PyArray_ISWRITEABLE(out)):
        return None
    try:
        left, right = start_or_pack(x, entry.dtype, &x_room), start_or_pack(y, entry.dtype, &y_room)
    except (OverflowError, TypeError):
        return None
    result = empty(entry.stored_shape, entry.dtype) if out is None else out
    if entry.packed.run(left, right, cnp.PyArray_DATA(result), out is not None):
        return None
    return result if entry.axes is None else result.transpose(entry.axes)
