"""The `sparseops` command."""

import sys
from collections.abc import Sequence

from sparseops._cli.console import Failure
from sparseops._cli.run import run_program


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        if arguments[:1] == ["run"]:
            run_program(arguments[1:])
        # The benchmark imports much that a program's own folder may shadow.
        from sparseops._cli.commands import run_command

        return run_command(arguments)
    except Failure as failure:
        for line in failure.args:
            print(f"sparseops: {line}", file=sys.stderr)
        return 1
