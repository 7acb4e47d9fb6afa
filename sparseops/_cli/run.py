"""`sparseops run`: start a program as `python` would, with SciPy's products accelerated."""

import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType, TracebackType

import sparseops as so
from sparseops._cli.console import Failure, cause


def run_program(name: str, arguments: Sequence[str], *, is_module: bool) -> int:
    """Return the exit status, unless the program calls `sys.exit` or is interrupted."""
    source = b"" if is_module else _read(name)
    try:
        so.accelerate()  # Never undone, since the program's threads and exit handlers outlive its main module.
    except ValueError as error:
        raise Failure(cause(error)) from None
    sys.argv = [name, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else str(Path(name).resolve().parent)
    try:
        if is_module:
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        else:
            _run_script(source, os.path.abspath(name))
    except Exception as error:
        if (trace := _programs_part(error.__traceback__)) is None and isinstance(error, ImportError):
            raise Failure(f"cannot run {name}: {cause(error)}") from None
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 1
    return 0


def _read(name: str) -> bytes:
    try:
        return Path(name).read_bytes()
    except OSError as error:
        raise Failure(f"cannot run {name}: {cause(error)}") from None


def _run_script(source: bytes, path: str) -> None:
    """Unlike with `runpy.run_path`, `__file__` survives a change of folder, and the module outlives its last line."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = path
    exec(compile(source, path, "exec"), vars(main))


def _programs_part(trace: TracebackType | None) -> TracebackType | None:
    while trace is not None and trace.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        trace = trace.tb_next
    return trace
