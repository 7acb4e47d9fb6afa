cimport numpy as cnp


cdef extern from "common/team.h" nogil:
    ctypedef struct so_team:
        int (*size)() noexcept nogil

    enum:
        SO_BASELINE, SO_AVX2, SO_AVX512, SO_WIDE
        SO_BOOL, SO_INT8, SO_UINT8, SO_FLOAT16, SO_BFLOAT16, SO_FLOAT32, SO_FLOAT64, SO_COMPLEX64, SO_COMPLEX128

cdef const so_team *team
cdef int isa

cdef int dtype_code(cnp.dtype dtype) noexcept
cpdef cnp.ndarray empty(tuple shape, cnp.dtype dtype, object like=*)


cdef inline void *address(cnp.ndarray array) noexcept nogil:
    return NULL if array is None else cnp.PyArray_DATA(array)


cdef inline int build_for(cnp.ndarray indices) noexcept nogil:
    """The row of a sparse family's kernel table that reads indices of this width."""
    return SO_WIDE if cnp.PyArray_ITEMSIZE(indices) == 8 else isa


cdef inline int narrowed(int build, cnp.ndarray array, Py_ssize_t run) noexcept nogil:
    """Runs of items that fill at most half of an AVX-512 vector are faster with AVX2, whose loads straddle less."""
    return SO_AVX2 if build == SO_AVX512 and run * max(cnp.PyArray_ITEMSIZE(array), 4) <= 32 else build


cdef inline int require_memory(bint succeeded) except -1:
    if not succeeded:
        raise MemoryError("there is not enough memory for the kernel's scratch space")
    return 0
