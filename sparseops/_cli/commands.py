"""The commands `info` and `bench`, which unlike `run` stay in this process."""

import json
import os
import sys
import warnings
from collections.abc import Sequence

import sparseops as so
from sparseops._cli.arguments import parse
from sparseops._cli.bench.command import run_benchmark


def run_command(arguments: Sequence[str]) -> int:
    """Run the command that the arguments name, and return its exit status."""
    options = parse(arguments)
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
