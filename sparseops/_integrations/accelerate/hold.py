"""Holds BLAS to one thread while its idle threads get in the way of products.

After each call, BLAS's threads spin for about 0.1 s on the cores that our kernels want. So a hold begins when products
take a fair share of the time and other threads are seen to be busy. Dense work cannot be seen coming, so a watching
thread ends the hold once the products have paused. Times are in seconds.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any, TypeVar

from sparseops._backends.cpu import runtime
from sparseops._integrations.accelerate import blas
from sparseops._integrations.accelerate.patches import Method, replace

_T = TypeVar("_T")

# Each second of products earns this much credit, which the time between them uses up. A hold needs credit: with a
# higher rate it covers programs that do more dense work, and costs them more.
_CREDIT_RATE = 3
# The least credit that begins a hold, and the most, which is how long dense work may then have to wait for its threads.
_LEAST_CREDIT, _MOST_CREDIT = 0.002, 0.1
# After long dense work, a few products must not begin a hold that the next dense call would pay for.
_MOST_DEBT = 0.15
# CPU time is counted in the scheduler's ticks, so a shorter look would show nothing.
_LOOK = 0.004
# Rivals that keep this many cores busy are in the way. A spinning thread may get only half of one.
_BUSY_CORES = 0.25

# Guards all of the acceleration's changes to the process.
lock = threading.RLock()


class _HeldCount(int):
    """A count that threadpoolctl read during a hold, and will set again when its own limit ends."""

    restore: Callable[[], None]


class _Look(threading.local):
    """When a thread last looked at its rivals, and their CPU time then. Each thread has other rivals."""

    def __init__(self) -> None:
        self.time, self.used = monotonic(), runtime.rivals_cpu_time()


class Hold:
    """The automatic hold, from its creation until `close`."""

    def __init__(self) -> None:
        self._libraries = tuple(library for library in blas.linked_libraries() if library.has_own_pool)
        self._restore: Callable[[], None] | None = None  # Set during a hold.
        self._released = threading.Event()
        self._paid_until = monotonic()  # When the credit runs out.
        self._running = 0
        self._last_look = _Look()
        self._patches: ExitStack | None = None

    def around(self, product: Callable[..., _T], *operands: Any) -> _T:
        """Run a product, and count its time."""
        start = monotonic()
        credit = max(self._paid_until - start, -_MOST_DEBT)
        self._running += 1
        try:
            if start - self._last_look.time >= _LOOK:
                self._look(start, credit)
            return product(*operands)
        finally:
            end = monotonic()
            self._paid_until = end + min(credit + _CREDIT_RATE * (end - start), _MOST_CREDIT)
            self._running -= 1

    def release(self) -> None:
        """End the present hold, if there is one."""
        with lock:
            if self._restore is not None:
                self._restore()
                self._restore = None
                self._released.set()

    def close(self) -> None:
        with lock:
            self.release()
            self._libraries = ()  # Another thread may be about to begin a hold.
            if self._patches is not None:
                self._patches.close()

    def _look(self, now: float, credit: float) -> None:
        """Act on how many cores other threads have kept busy since the last look."""
        last, used = self._last_look, runtime.rivals_cpu_time()
        busy, workers = (used - last.used) / (now - last.time), runtime.get_threads() - 1
        last.time, last.used = now, used
        if workers and busy > _BUSY_CORES and credit > _LEAST_CREDIT and self._restore is None:
            self._begin()
        if workers and busy > workers / 2:  # Held or not, they will spin for a while yet.
            runtime.rest()

    def _begin(self) -> None:
        with lock, suppress(RuntimeError):  # If the watcher cannot start, nothing could end the hold.
            if self._restore is None and any(library.get_threads() > 1 for library in self._libraries):
                self._follow_threadpoolctl()
                self._released = threading.Event()
                threading.Thread(target=self._watch, args=[self._released], name="sparseops-blas", daemon=True).start()
                self._restore = blas.limit(self._libraries, 1)

    def _watch(self, released: threading.Event) -> None:
        left = _LOOK
        while not released.wait(max(left, _LOOK)):
            with lock:
                left = self._paid_until - monotonic()
                if left <= 0 and not self._running and not released.is_set():
                    self.release()

    def _follow_threadpoolctl(self) -> None:
        """A limit that begins during a hold would take one thread for the normal count, and leave BLAS with it."""
        controller = getattr(sys.modules.get("threadpoolctl"), "LibController", None)
        if controller is not None and self._patches is None:
            self._patches = ExitStack()
            for kind in controller.__subclasses__():
                if kind.user_api == "blas":
                    replace(kind, "get_num_threads", self._marking, self._patches)
                    replace(kind, "set_num_threads", self._releasing, self._patches)

    def _marking(self, get_count: Method) -> Method:
        def method(controller: object) -> int | None:
            with lock:
                count = get_count(controller)
                if self._restore is not None and count is not None:
                    count = _HeldCount(count)
                    count.restore = self._restore
                return count

        return method

    def _releasing(self, set_count: Method) -> Method:
        def method(controller: object, num_threads: int) -> None:
            with lock:
                self.release()
                set_count(controller, num_threads)
                if isinstance(num_threads, _HeldCount):
                    num_threads.restore()

        return method
