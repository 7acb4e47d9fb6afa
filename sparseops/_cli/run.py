"""`sparseops run`: this process becomes `python`, running the program, with a hook that turns the switch on.

Python itself thus sets up `sys.path`, `__main__`, tracebacks and the exit status. The hook comes in as `sitecustomize`,
the one module that Python runs ahead of any program.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import NoReturn

from sparseops._cli.console import Failure, cause
from sparseops._integrations import decision, startup

SUMMARY = "run a Python program with its sparse work accelerated"
_HOOK_FOLDER = os.path.join(os.path.dirname(__file__), "hook")


def run_program(arguments: Sequence[str]) -> NoReturn:
    """Replace this process with the program that the arguments after `run` name."""
    options = _parse(arguments)
    _require_program(options.program[0], options.module)
    try:
        settings = {"blas_threads": "auto", "threshold": decision.read_threshold()}
    except ValueError as error:
        raise Failure(cause(error)) from None
    command = [sys.executable, *_interpreter_flags(), *["-m"] * options.module, *options.program]
    os.execve(sys.executable, command, _environment(startup.source(settings, report=options.report)))


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sparseops run",
        usage="%(prog)s [--report] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description="Run a program as python would, but as if it began with sparseops.accelerate().",
    )
    parser.add_argument("--report", action="store_true", help="at exit, say on standard error which calls were taken")
    parser.add_argument("-m", dest="module", action="store_true", help="the program is a module, as with python -m")
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="SCRIPT", help="all that follows it is passed on")
    options = parser.parse_args(arguments)
    if not options.program:
        parser.error("name a script, or a module after -m")
    return options


def _require_program(name: str, is_module: bool) -> None:
    if is_module:
        sys.path.append(os.getcwd())
        if not (package := name.partition(".")[0]) or find_spec(package) is None:
            raise Failure(f"cannot run {name}: No module named {package or name}")
    elif name not in ("-", "--"):
        try:
            os.stat(name)
        except OSError as error:
            raise Failure(f"cannot run {name}: {cause(error)}") from None


def _interpreter_flags() -> list[str]:
    """This Python's command-line flags, without those that would hide the hook. `_environment` makes up for them."""
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if sys.flags.no_site:
        raise Failure("cannot run a program under python -S, which skips the hook that turns the switch on")
    flags += ["-s", "-P"] * sys.flags.isolated + ["-u"] * getattr(sys.stdout, "write_through", False)
    return [flag for flag in flags if flag not in ("-E", "-I")]


def _environment(code: str) -> dict[str, str]:
    """The variables with which Python runs `code` first, and then sees the present variables again."""
    pythons = {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
    environment = {
        name: os.environ[name] for name in os.environ if not (sys.flags.ignore_environment and name in pythons)
    }
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [_HOOK_FOLDER, environment.get("PYTHONPATH")]))
    environment["SPARSEOPS_STARTUP"] = f"{code}\ndel os.environ['PYTHONPATH']\nos.environ.update({pythons!r})"
    return environment
