cimport numpy as cnp
from cpython.exc cimport PyErr_Occurred


cdef extern from "common/team.h" nogil:
    ctypedef struct so_team:
        int (*size)() noexcept nogil

    enum:
        SO_BASELINE, SO_AVX2, SO_AVX512, SO_WIDE

cdef const so_team *team
cdef int isa

# Between a change of 1 and one of -1 kernels run to their end, as they must once they write the caller's `out`.
cdef void hold_interrupts(int change) noexcept nogil
cdef int dtype_code(cnp.dtype dtype) except -1
cpdef cnp.ndarray empty(tuple shape, cnp.dtype dtype, object like=*)


cdef inline void *address(cnp.ndarray array) noexcept nogil:
    return NULL if array is None else cnp.PyArray_DATA(array)


cdef inline int build_for(cnp.ndarray indices) noexcept nogil:
    """The row of a sparse family's kernel table that reads indices of this width."""
    return SO_WIDE if cnp.PyArray_ITEMSIZE(indices) == 8 else isa


cdef inline int narrowed(int build, cnp.ndarray array, Py_ssize_t run) noexcept nogil:
    """Runs of items that fill at most half of an AVX-512 vector are faster with AVX2, whose loads straddle less."""
    return SO_AVX2 if build == SO_AVX512 and run * max(cnp.PyArray_ITEMSIZE(array), 4) <= 32 else build


cdef inline int check_interrupt() except -1:
    """Must follow every kernel at once: raises what a signal handler raised while it ran."""
    return -1 if PyErr_Occurred() else 0


cdef inline int require_memory(bint succeeded) except -1:
    """Takes the place of `check_interrupt` after a kernel that allocates."""
    check_interrupt()
    if not succeeded:
        raise MemoryError("there is not enough memory for the kernel's scratch space")
    return 0
