"""A process that `multiprocessing` starts gets the switch, and its share of our threads."""

import inspect
import os
import sys
import threading
from contextlib import ExitStack
from multiprocessing import popen_fork, spawn
from typing import Any

from sparseops._backends.cpu import runtime
from sparseops._integrations import decision, startup, switch
from sparseops._integrations.patching import Function, replace
from sparseops._integrations.workers import REMARK


class _Starting(threading.local):
    """While this thread is starting a worker process: how many of our threads that worker may use."""

    threads: int | None = None


class _RunOnLoading:
    """Code that runs as it is unpickled. The pickle must not name sparseops: a worker has no `sys.path` for it yet."""

    def __init__(self, code: str) -> None:
        self._code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (self._code, {"__name__": "sparseops startup"})


_starting = _Starting()
_FORK_SERVER = "ignore"  # The process name under which `multiprocessing` asks for its fork server's data.


def install(undo: ExitStack) -> None:
    replace(popen_fork.Popen, "__init__", _sharing_threads, undo)  # The other start methods' classes call it.
    replace(spawn, "get_preparation_data", _passing_the_switch, undo)


def _sharing_threads(start: Function) -> Function:
    def method(*args: Any) -> None:
        decision.remark(REMARK)
        _starting.threads = max(runtime.get_threads() // _pool_size(), 1)
        try:
            start(*args)
        finally:
            _starting.threads = None

    return method


def _pool_size() -> int:
    """The size of the pool that is starting a process. Outside a pool any number may follow, so the most is assumed."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "_bootstrap":  # Beyond that are a forked parent's frames.
        caller = frame.f_globals.get("__name__"), frame.f_code.co_name
        if caller == ("multiprocessing.pool", "_repopulate_pool_static"):
            return frame.f_locals["processes"]
        if caller == ("concurrent.futures.process", "_spawn_process"):
            return frame.f_locals["self"]._max_workers
        frame = frame.f_back
    return runtime.MAX_THREADS


def _passing_the_switch(get_preparation_data: Function) -> Function:
    def function(name: str) -> dict[str, Any]:
        data = get_preparation_data(name)
        if _starting.threads is not None:
            data["sparseops"] = _RunOnLoading(startup.source(switch.settings() | {"threads": _starting.threads}))
        if name == _FORK_SERVER and any(map(_is_supplied, switch.SUPPLIED)):
            # Newer Pythons import the main module in the server, where it would not find the supplied one.
            data.pop("init_main_from_path", None)
        return data

    return function


def _is_supplied(name: str) -> bool:
    """Whether the program has imported the module `name`, and was given one of ours."""
    return getattr(sys.modules.get(name), "__name__", "").startswith("sparseops.")


def _after_fork_in_child() -> None:
    if _starting.threads is not None:
        runtime.set_threads(_starting.threads)
        _starting.threads = None


os.register_at_fork(after_in_child=_after_fork_in_child)
