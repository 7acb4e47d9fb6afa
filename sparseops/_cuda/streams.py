"""Ordering our work with other libraries' streams. All of it needs a current context.

PyCUDA cannot launch on a stream that it did not create, so everything runs on the legacy default stream.
"""

import threading
from collections import deque
from ctypes import byref, c_void_p

from sparseops._cuda.driver import call, failure, library

# Handles as the driver, DLPack and the CUDA array interface have them. 0 is the same stream to the driver.
LEGACY_DEFAULT = 1

_DISABLE_TIMING, _NOT_READY = 2, 600


def _new_event() -> c_void_p:
    event = c_void_p()
    call("cuEventCreate", byref(event), _DISABLE_TIMING)
    return event


class Events:
    """One device's events for ordering streams.

    A wait captures an event's state, so the event can be reused at once.
    """

    def __init__(self) -> None:
        self._idle: list[c_void_p] = []

    def order(self, earlier: int, later: int) -> None:
        """Make what is queued on `later` from now on wait for what `earlier` holds now. The host does not wait."""
        try:
            event = self._idle.pop()
        except IndexError:
            event = _new_event()
        status = library().cuEventRecord(event, earlier) or library().cuStreamWaitEvent(later, event, 0)
        self._idle.append(event)
        if status:
            raise failure("ordering two streams", status)


class InFlight:
    """Owners of memory that queued work still uses, and that their allocators might otherwise hand out again."""

    def __init__(self) -> None:
        self.held: deque[tuple[c_void_p, object]] = deque()
        self._lock = threading.Lock()

    def hold(self, owners: object) -> None:
        """Keep `owners` alive until the work that is now queued has finished."""
        event = _new_event()
        if status := library().cuEventRecord(event, LEGACY_DEFAULT):
            library().cuEventDestroy_v2(event)
            raise failure("cuEventRecord", status)
        self.held.append((event, owners))

    def release_finished(self) -> None:
        if self.held and self._lock.acquire(blocking=False):
            try:
                while self.held and library().cuEventQuery(self.held[0][0]) != _NOT_READY:
                    call("cuEventDestroy_v2", self.held.popleft()[0])
            finally:
                self._lock.release()
