"""Makes a threadpoolctl limit hold whatever thread count has been chosen.

threadpoolctl sets OpenMP's own count, which is all that the default needs. But a limit that equals that count would
go unseen, and a chosen count may be larger. So threadpoolctl gets a controller that tells us of each limit.
"""

import sys
from functools import cache
from os.path import basename

from sparseops._backends.cpu import runtime
from sparseops._version import __version__


class _Unlimited(int):
    """The thread count when there is no limit.

    threadpoolctl ends a limit by setting the count that it had read, and this type tells that from a new limit.
    """


class _Controller:
    user_api = "openmp"
    internal_api = "sparseops"
    filename_prefixes = (basename(runtime.__file__).lower(),)
    check_symbols = ("so_get_limit",)

    def get_num_threads(self) -> int:
        return runtime.get_limit() or _Unlimited(runtime.openmp_threads())

    def set_num_threads(self, count: int) -> None:
        runtime.set_limit(0 if isinstance(count, _Unlimited) else min(max(count, 1), runtime.MAX_THREADS))

    def get_version(self) -> str:
        return __version__


@cache
def follow_limits() -> None:
    """Register a controller with threadpoolctl, once, so that its limits reach our kernels."""
    import threadpoolctl

    threadpoolctl.register(type("SparseopsController", (_Controller, threadpoolctl.LibController), {}))


if "threadpoolctl" in sys.modules:
    follow_limits()
