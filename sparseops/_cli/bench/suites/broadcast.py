"""The elementwise functions with a left operand of lower rank, and with a short inner axis."""

from collections.abc import Iterator

from sparseops._cli.bench.harness import Bench
from sparseops._cli.bench.results import Table
from sparseops._cli.bench.suites.elementwise import compare, side

CUDA = True


def run(bench: Bench) -> Iterator[Table]:
    n = side(bench)
    yield Table("Broadcasting", compare(bench, (n,), (n, n)) + compare(bench, (n // 2, n // 2, 3), (3,)))
