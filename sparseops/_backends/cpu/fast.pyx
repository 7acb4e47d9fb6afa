"""The fast path. On small NumPy operands, the general path's checks outlast the kernel.

A function here runs the plan that the general path would run, so it gives the same bits. The exception is SciPy's
DIA and BSR formats, which only this path reads as they are. Unless everything is plainly in order a function returns
None, having changed nothing, so errors come from the general path alone.
"""

import numpy as np

from sparseops._backends.cpu.pattern import first_decrease, first_outside
from sparseops._backends.cpu.products import multiply_blocks, multiply_diagonals
from sparseops._backends.interface import ELEMENTWISE
from sparseops._core.dtypes import product_dtype

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t

from sparseops._backends.cpu.elementwise cimport SO_MAX_LOOPS, SO_OPERANDS, SO_OUT, Loops
from sparseops._backends.cpu.graph cimport Messages, so_messages
from sparseops._backends.cpu.products cimport Gather, bool as c_bool, checking_scatter, dots
from sparseops._backends.cpu.runtime cimport address, empty, hold_interrupts

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    int PyArray_Pack(cnp.dtype dtype, void *item, object value) except -1


cdef enum:
    # Items that NumPy copies in less time than the general path takes to decide how.
    SMALL_OPERAND = 2048
    # A program that uses more layouts than this with one elementwise function, or one graph, starts over.
    REMEMBERED_CALLS = 1024
    KEY_WORDS = 1 + SO_OPERANDS * (1 + 2 * SO_MAX_LOOPS)

cdef cnp.dtype INT32 = np.dtype(np.int32), INT64 = np.dtype(np.int64)
cdef frozenset PLAIN_DTYPES = frozenset(map(np.dtype, ("float32", "float64", "complex64", "complex128", "int64")))


cdef bint is_plain(object array, cnp.dtype dtype, int ndim) noexcept:
    """Whether it is a contiguous NumPy array of that dtype and rank, which a kernel can read as it is."""
    return (
        type(array) is cnp.ndarray and cnp.PyArray_NDIM(array) == ndim and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_EquivTypes(<cnp.dtype>cnp.PyArray_DESCR(array), dtype)
    )


cdef bint are_apart(cnp.ndarray first, cnp.ndarray second) noexcept:
    """For contiguous arrays; the second may be None."""
    cdef char *a = <char *>address(first)
    cdef char *b = <char *>address(second)
    return second is None or a + cnp.PyArray_NBYTES(first) <= b or b + cnp.PyArray_NBYTES(second) <= a


cdef tuple product_shape(int64_t rows, cnp.ndarray x):
    if x.ndim == 1:
        return (rows,)
    return (rows, x.shape[1])


cdef bint is_integer_vector(object array) noexcept:
    """Whether it is a plain vector of bool or of any integers, which in a product count as int64."""
    if type(array) is not cnp.ndarray or cnp.PyArray_NDIM(array) != 1 or not cnp.PyArray_ISCARRAY_RO(array):
        return False
    return cnp.PyArray_ISINTEGER(array) or cnp.PyArray_ISBOOL(array)


def matmul(dict plans, transposed, cnp.ndarray x, out):
    """The latest product of a matrix again, with a vector or matrix of the same dtype."""
    cdef Gather a = plans.get(transposed)
    if a is None:
        return None
    # A single column stays as it is: its stride chooses the kernel, and so the order of the sums.
    if x.ndim == 2 and x.shape[1] > 1 and cnp.PyArray_SIZE(x) <= SMALL_OPERAND:
        x = cnp.PyArray_GETCONTIGUOUS(x)
    elif a.dtype.type_num == INT64.type_num and is_integer_vector(x):
        x = x.astype(INT64, copy=False)
    if not (1 <= x.ndim <= 2 and is_plain(x, a.dtype, x.ndim) and x.shape[0] == a.view.columns):
        return None
    if not (a.values is None or is_plain(a.values, a.dtype, 1) and a.values.shape[0] == a.view.nnz):
        return None
    shape = product_shape(a.view.rows, x)
    cdef bint keep_out = out is not None
    if out is None:
        out = empty(shape, a.dtype)
    elif not (
        is_plain(out, a.dtype, x.ndim) and cnp.PyArray_ISWRITEABLE(out) and out.shape == shape
        and are_apart(out, x) and are_apart(out, a.values)
    ):
        return None
    if cnp.PyArray_SIZE(out):
        hold_interrupts(keep_out)
        try:
            a.run(x, out)
        finally:
            hold_interrupts(-keep_out)
    return out


cdef int64_t index_at(cnp.ndarray indices, int64_t position) noexcept:
    cdef void *start = address(indices)
    return (<int64_t *>start)[position] if cnp.PyArray_ITEMSIZE(indices) == 8 else (<int *>start)[position]


cdef bint is_sound(cnp.ndarray indptr, int64_t size, int64_t nnz) except -1:
    return (
        indptr.shape[0] == size + 1 and index_at(indptr, 0) == 0 and index_at(indptr, size) == nnz
        and first_decrease(indptr) < 0
    )


def unchecked_matmul(major, minor, data, shape, compressed_axis, cnp.ndarray x, cnp.ndarray out=None):
    """The product of a matrix that is seen for the first time. The kernel checks the `minor` indices as it goes.

    `major` is the indptr; or, with no compressed axis, each entry's column. An `out` must be a new array of the
    result's shape and dtype, since a bad index leaves it spoilt.
    """
    cdef bint are_integers = out is None and is_integer_vector(x) and is_integer_vector(data)
    if are_integers:
        x = x.astype(INT64, copy=False)
    cdef cnp.dtype dtype = <cnp.dtype>cnp.PyArray_DESCR(x)
    # A product with a matrix repays narrowing the indices, which the general path does.
    cdef cnp.dtype index_dtype = INT64 if x.ndim == 1 and is_plain(minor, INT64, 1) else INT32
    if not (
        dtype in PLAIN_DTYPES and 1 <= x.ndim <= 2 and is_plain(x, dtype, x.ndim) and cnp.PyArray_SIZE(x)
        and is_plain(major, index_dtype, 1) and is_plain(minor, index_dtype, 1)
        and (are_integers or is_plain(data, dtype, 1)) and len(minor) == len(data)
        and len(shape) == 2 and 0 < shape[0] < 2**31 and shape[1] == x.shape[0] < 2**31
    ):
        return None
    if compressed_axis is None:
        if len(major) != len(data) or first_outside(major, x.shape[0]) >= 0:
            return None
    elif not is_sound(major, shape[compressed_axis], len(data)):
        return None
    if out is None:
        out = empty(product_shape(shape[0], x), dtype)
    cdef c_bool fault = False
    cdef Gather a
    if compressed_axis == 0:
        a = Gather(major, minor, x.shape[0], data, dtype, False)
        a.view.fault = &fault
        a.run(x, out)
    else:
        checking_scatter(minor, major, compressed_axis is not None, data, x, out, None, &fault)
    return None if fault else out


cdef cnp.dtype structured_dtype(data, int rank, tuple shape, cnp.ndarray x, out):
    """That of the product with a DIA or BSR matrix, whose `data` has that rank; None if it is for the general path."""
    if not (
        type(data) is cnp.ndarray and data.ndim == rank and len(shape) == 2 and shape[0] > 0
        and 1 <= x.ndim <= 2 and x.shape[0] == shape[1] and cnp.PyArray_SIZE(x)
        and cnp.PyArray_ISNUMBER(data) and cnp.PyArray_ISNUMBER(x)
    ):
        return None
    dtype = product_dtype(data.dtype, x.dtype)
    fits = out is None or (
        type(out) is cnp.ndarray and out.shape == product_shape(shape[0], x) and out.dtype == dtype
        and cnp.PyArray_ISWRITEABLE(out) and 0 not in out.strides
    )
    return dtype if fits and dtype in PLAIN_DTYPES else None


cdef cnp.ndarray made_plain(array, cnp.dtype dtype):
    return cnp.PyArray_FROM_OTF(array, dtype.type_num, cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST)


cdef cnp.ndarray plain_values(cnp.ndarray data, cnp.dtype dtype, cnp.ndarray x):
    """Times a vector, the kernels widen integers as they go."""
    return made_plain(data, data.dtype if x.ndim == 1 and dtype == INT64 else dtype)


cdef cnp.ndarray delivered(cnp.ndarray result, out):
    if out is None:
        return result
    cnp.PyArray_CopyInto(out, result)
    return out


def diagonals_matmul(offsets, data, shape, bint transposed, cnp.ndarray x, out):
    """The product of a DIA matrix of that shape, or of its transpose."""
    shape = shape[::-1] if transposed else shape
    cdef cnp.dtype dtype = structured_dtype(data, 2, shape, x, out)
    if dtype is None or not is_integer_vector(offsets) or len(offsets) != len(data):
        return None
    result = empty(product_shape(shape[0], x), dtype)
    data = plain_values(data, dtype, x)
    multiply_diagonals(made_plain(offsets, INT64), data, transposed, made_plain(x, dtype), result)
    return delivered(result, out)


def blocks_matmul(indptr, indices, data, shape, cnp.ndarray x, out):
    """The product of a BSR matrix."""
    cdef cnp.dtype dtype = structured_dtype(data, 3, shape, x, out)
    if dtype is None or not any([is_plain(indptr, each, 1) and is_plain(indices, each, 1) for each in (INT32, INT64)]):
        return None
    blocks, height, width = data.shape
    if not (
        height and width and shape[0] % height == shape[1] % width == 0 and len(indptr) == shape[0] // height + 1
        and indptr[0] == 0 and indptr[-1] == len(indices) == blocks
        and first_decrease(indptr) < 0 and first_outside(indices, shape[1] // width) < 0
    ):
        return None
    result = empty(product_shape(shape[0], x), dtype)
    multiply_blocks(indptr, indices, plain_values(data, dtype, x), made_plain(x, dtype), result)
    return delivered(result, out)


def masked_matmul(dict plans, transposed, cnp.ndarray x, cnp.ndarray y):
    """The values for a mask that has been used before, if x and y.T are contiguous and of one dtype."""
    samples = plans.get(("samples", transposed))
    if samples is None:
        return None
    rows, columns, places, shape = samples
    cdef cnp.dtype dtype = <cnp.dtype>cnp.PyArray_DESCR(x)
    y = cnp.PyArray_Transpose(y, NULL)
    if not (
        places is None and dtype in PLAIN_DTYPES and is_plain(x, dtype, 2)
        and is_plain(y, dtype, 2) and x.shape[1] == y.shape[1] and shape == (x.shape[0], y.shape[0])
    ):
        return None
    out = empty((len(rows),), dtype)
    dots(x, rows, y, columns, out)
    return out


@cython.final
cdef class Remembered:
    cdef Loops loops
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
        is_known = argument is None or kind is int or kind is float or kind is bool or kind is complex
        return words + 1 if is_known else NULL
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


def remember(x, y, axis, out, call, tuple stored_shape, tuple axes):
    """Note that these arguments passed every check, and that the back end then ran `call`."""
    cdef dict calls = remembered[call.operation]
    cdef Remembered entry
    key = key_of(as_plain(x), as_plain(y), axis, out)
    if key is not None:
        entry = Remembered()
        entry.loops, entry.stored_shape, entry.axes = call.plan, stored_shape, axes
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


def elementwise(str operation, x, y, axis, out):
    """x op y, if a call with these layouts has been remembered."""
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
    if entry.loops.run(left, right, cnp.PyArray_DATA(result), out is not None):
        return None
    return result if entry.axes is None else result.transpose(entry.axes)


cdef tuple messages_key(graph, operands, options):
    return tuple(options), key_of(operands[0], operands[1], int(graph.transposed), None)


cdef tuple sides_of(operands):
    """A copy has one operand, which stands on both sides."""
    lhs, rhs = operands
    return rhs if lhs is None else lhs, lhs if rhs is None else rhs


def remember_messages(graph, operands, options, call, out):
    """Note that these arguments passed every check, and that the back end then made `call`."""
    if type(call) is not Messages or graph.plans is None:
        return
    lhs, rhs = sides_of(operands)
    key = messages_key(graph, operands, options)
    cdef const so_messages *made = &(<Messages>call).messages
    if key[1] is not None and made.lhs.data == address(lhs) and made.rhs.data == address(rhs):  # Neither was copied.
        calls = graph.plans.setdefault("messages", {})
        if len(calls) >= REMEMBERED_CALLS:
            calls.clear()
        calls[key] = call, out.shape, out.dtype


def messages(graph, operands, options):
    """gsddmm or gspmm, if a call with these options and layouts has been remembered."""
    calls = graph.plans.get("messages") if graph.plans else None
    entry = calls.get(messages_key(graph, operands, options)) if calls else None
    if entry is None:
        return None
    lhs, rhs = sides_of(operands)
    if not (cnp.PyArray_ISALIGNED(lhs) and cnp.PyArray_ISALIGNED(rhs)):
        return None
    call, shape, dtype = <tuple>entry
    cdef cnp.ndarray out = empty(shape, dtype)
    (<Messages>call).run(address(lhs), address(rhs), address(out), NULL)
    return out
