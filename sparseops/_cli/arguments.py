"""The command's flags."""

import argparse
from collections.abc import Callable, Collection, Sequence
from typing import Any

import sparseops as so
from sparseops._backends.cpu.runtime import MAX_THREADS
from sparseops._cli import run
from sparseops._cli.bench import suites
from sparseops._cli.bench.generated import GENERATORS
from sparseops._cli.bench.peers import OPTIONAL
from sparseops._core.dtypes import COMPLEX, FLOATS

_EXAMPLES = """examples:
  sparseops bench
  sparseops bench my.mtx --width 8,100 --dtype float32
  sparseops bench --generate rmat,stencil --suite products --json times.json --plot times.png"""


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Read the command line, or exit with status 2 and the reason."""
    parser = argparse.ArgumentParser(prog="sparseops", description=so.__doc__)
    parser.add_argument("--version", action="version", version=f"sparseops {so.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print the version, instruction set, threads and CUDA support")
    commands.add_parser("run", help=run.SUMMARY)
    listing = "\n".join(f"  {name:13}{suites.load(name).__doc__}" for name in suites.names())
    _add_bench_flags(
        commands.add_parser(
            "bench",
            help="check and time sparseops beside the installed libraries",
            usage="%(prog)s [FILE ...] [options]",
            description="Check each result against SciPy or NumPy, then time it beside the installed libraries.\n"
            "A LIST is separated by commas.",
            epilog=f"suites:\n{listing}\n\n{_EXAMPLES}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
    )
    options = parser.parse_args(argv)
    # In `--json my.mtx` the file is an input, which must not be overwritten.
    if options.command == "bench" and options.json not in (None, "-") and not options.json.lower().endswith(".json"):
        options.files, options.json = [options.json, *options.files], "-"
    return options


def _add_bench_flags(bench: argparse.ArgumentParser) -> None:
    def add_list(flag: str, item: Callable[[str], Any], text: str) -> None:
        bench.add_argument(
            flag,
            type=lambda value: [*map(item, value.split(","))],
            action="extend",
            default=[],
            metavar="LIST",
            help=text,
        )

    add = bench.add_argument
    add("files", nargs="*", metavar="FILE", help=".mtx, .mtx.gz or SciPy .npz (default: a generated power-law graph)")
    usual = f"default: {','.join(suites.DEFAULT)}, and more on CUDA"
    add_list("--suite", _one_of([*suites.names(), "all"]), f"see below, or all ({usual})")
    add_list("--generate", _one_of(GENERATORS), f"matrices to generate: {', '.join(GENERATORS)}")
    add_list("--width", _number(int, 1, 65536), "columns of the dense operand (default: 32, and 64 on graphs)")
    add_list("--dtype", _one_of(FLOATS + COMPLEX), f"{', '.join(FLOATS + COMPLEX)} (default: a file's own, or float32)")
    add_list("--peers", _one_of([*OPTIONAL, "none"]), f"{', '.join(OPTIONAL)} or none, beside SciPy (default: all)")
    add("--threads", type=_number(int, 1, MAX_THREADS), metavar="N", help="for every library (default: all cores)")
    add("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    add("--scale", type=_number(float, 1e-4, 1e3), metavar="X", help="size of generated data (default: 1; 8 on CUDA)")
    add("--rounds", type=_number(int, 1, 1000), default=5, metavar="N", help="turns for each library (default: 5)")
    add("--json", nargs="?", const="-", metavar="FILE.json", help="save the results; with no file, print only JSON")
    add("--plot", metavar="FILE.png", help="draw a chart as .png, .svg or .pdf (needs matplotlib)")


def _one_of(allowed: Collection[str]) -> Callable[[str], str]:
    def convert(text: str) -> str:
        if text.strip() not in allowed:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(allowed)}")
        return text.strip()

    return convert


def _number(kind: Callable[[str], float], least: float, most: float) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            if least <= kind(text) <= most:
                return kind(text)
        except ValueError:
            pass
        noun = "whole number" if kind is int else "number"
        raise argparse.ArgumentTypeError(f"{text!r} is not a {noun} from {least:g} to {most:g}")

    return convert
