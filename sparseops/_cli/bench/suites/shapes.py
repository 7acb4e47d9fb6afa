"""The products on banded, block, very tall, very wide and mostly empty matrices."""

from collections.abc import Iterator

from sparseops._cli.bench import cases
from sparseops._cli.bench.harness import Bench
from sparseops._cli.bench.results import Table

CUDA = True


def run(bench: Bench) -> Iterator[Table]:
    rows = [
        bench.compare(make())
        for name, a in map(bench.generated, ("banded", "block", "tall", "wide", "mostly-empty"))
        for dtype in cases.product_dtypes(bench, a)
        for make in cases.products(bench, name, a, dtype)
    ]
    for row in rows:
        row.operation += " (shapes)"
    yield Table("Unusual shapes", rows)
