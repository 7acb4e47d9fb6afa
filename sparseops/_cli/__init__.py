"""The `sparseops` command."""

import json
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

import sparseops as so
from sparseops._cli.arguments import parse
from sparseops._cli.bench.command import run_benchmark
from sparseops._cli.console import Failure
from sparseops._cli.run import run_program


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options = parse(argv)
    try:
        if options.command == "run":
            return run_program(options.program[0], options.program[1:], is_module=options.module)
        return _report(options)
    except Failure as failure:
        for line in failure.args:
            print(f"sparseops: {line}", file=sys.stderr)
        return 1


def _report(options: Namespace) -> int:
    """Run one of the commands that print their own findings."""
    try:
        if options.command == "info":
            print(json.dumps(so.info(), indent=2), flush=True)
        else:
            with warnings.catch_warnings(action="ignore"):  # The peers' notices would break up the tables.
                run_benchmark(options)
    except KeyboardInterrupt:
        print("sparseops: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader has left, as `head` does. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
