"""Ordering our work with other libraries' streams. All of it needs a current context.

PyCUDA cannot launch on a stream that it did not create, so everything runs on the legacy default stream.
"""

import threading
from collections import deque
from ctypes import byref, c_void_p

from sparseops._cuda.driver import call, library

# Handles as the driver, DLPack and the CUDA array interface have them. 0 is the same stream to the driver.
LEGACY_DEFAULT = 1

_DISABLE_TIMING, _NOT_READY = 2, 600


def _mark(stream: int) -> c_void_p:
    event = c_void_p()
    call("cuEventCreate", byref(event), _DISABLE_TIMING)
    try:
        call("cuEventRecord", event, stream)
    except RuntimeError:
        call("cuEventDestroy_v2", event)
        raise
    return event


def order(earlier: int, later: int) -> None:
    """Make what is queued on `later` from now on wait for what `earlier` holds now. The host does not wait."""
    event = _mark(earlier)
    try:
        call("cuStreamWaitEvent", later, event, 0)
    finally:
        call("cuEventDestroy_v2", event)  # The driver keeps it until the wait is over.


class InFlight:
    """Owners of memory that queued work still uses, and that their allocators might otherwise hand out again."""

    def __init__(self) -> None:
        self._held: deque[tuple[c_void_p, object]] = deque()
        self._lock = threading.Lock()

    def hold(self, owners: object) -> None:
        """Keep them until the work that is now queued has finished."""
        self._held.append((_mark(LEGACY_DEFAULT), owners))

    def release_finished(self) -> None:
        if self._held and self._lock.acquire(blocking=False):
            try:
                while self._held and library().cuEventQuery(self._held[0][0]) != _NOT_READY:
                    call("cuEventDestroy_v2", self._held.popleft()[0])
            finally:
                self._lock.release()
