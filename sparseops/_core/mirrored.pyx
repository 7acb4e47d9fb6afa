"""An attribute that is made on first use, even if that use is in code that a compiler is tracing."""

from sparseops._core.tracking import TRACKERS


cdef class Mirrored:
    """Private memory that a tracker can show as arrays of its own library.

    A compiler would trace a Python property, and so record the making of the arrays. It can only evaluate a compiled
    one, and takes what that returns for an input of its graph.
    """

    cdef object made

    @property
    def mirror(self):
        if self.made is None:
            self.made = TRACKERS[0].mirror(self)
        return self.made
