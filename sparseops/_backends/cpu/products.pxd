cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

from sparseops._backends.cpu.runtime cimport address


cdef extern from "products/products.h" nogil:
    ctypedef bint bool

    ctypedef struct so_view:
        const void *indptr
        const void *indices
        const void *order
        int64_t rows, columns, nnz
        bool *fault

    ctypedef struct so_array:
        void *data
        int64_t row, group
        bint is_accumulator

    ctypedef struct so_side:
        const void *data
        int64_t rows, row
        const void *ids
        const int64_t *offsets
        bint prefetch

    ctypedef enum so_reduce:
        SO_SUM

    ctypedef struct so_scalar:
        double real, imag
        int64_t integer

    ctypedef struct so_epilogue:
        so_scalar alpha, beta
        const void *input
        int64_t row, column


@cython.final
cdef class Gather:
    cdef int build
    cdef so_view view
    cdef cnp.ndarray indptr, indices, values
    cdef cnp.dtype dtype
    cdef bint is_constant
    cdef object sliced_ell
    cdef public object tiling  # If not None, it is offered each product first.

    cpdef int run(self, cnp.ndarray x, cnp.ndarray out, epilogue=*) except -1
    cdef int times_vector(self, cnp.ndarray x, cnp.ndarray out, const so_epilogue *epilogue) except -1


cdef int checking_scatter(
    cnp.ndarray targets, cnp.ndarray sources, bint compressed, cnp.ndarray values, cnp.ndarray x, cnp.ndarray out,
    epilogue, bool *fault
) except -1
cpdef int dots(cnp.ndarray x, cnp.ndarray rows, cnp.ndarray y, cnp.ndarray columns, cnp.ndarray out) except -1


cdef inline int64_t step(cnp.ndarray array, int axis) noexcept:
    """A stride in stored items, of which a complex number has two."""
    return array.strides[axis] // (cnp.PyArray_ITEMSIZE(array) >> cnp.PyArray_ISCOMPLEX(array))


cdef inline so_view view_of(groups, int64_t columns) except *:
    cdef cnp.ndarray indptr = groups.indptr, indices = groups.indices
    return so_view(
        address(indptr), address(indices), address(groups.order), indptr.shape[0] - 1, columns, indices.shape[0],
        NULL)


cdef inline so_side side_of(cnp.ndarray operand, cnp.ndarray ids, cnp.ndarray offsets) noexcept:
    return so_side(
        address(operand), operand.shape[0], step(operand, 0), address(ids), <int64_t *>address(offsets), False)


cdef inline int set_scalar(so_scalar *target, number, cnp.ndarray out) except -1:
    target.real, target.imag = number.real, number.imag
    target.integer = number if cnp.PyArray_ISINTEGER(out) else 0
    return 0


cdef inline const so_epilogue *epilogue_in(so_epilogue *room, epilogue, cnp.ndarray out) except? NULL:
    """An `Epilogue` as kernels take it, which for None is NULL."""
    if epilogue is None:
        return NULL
    cdef cnp.ndarray array = epilogue.input
    set_scalar(&room.alpha, epilogue.alpha, out)
    set_scalar(&room.beta, epilogue.beta, out)
    room.input = address(array)
    room.row = step(array, 0) if array is not None and array.shape[0] > 1 else 0
    room.column = step(array, 1) if array is not None and array.ndim > 1 and array.shape[1] > 1 else 0
    return room
