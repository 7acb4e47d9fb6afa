"""gsddmm, gspmm, edge_softmax and fused attention."""

from collections.abc import Iterator
from itertools import product

from sparseops._cli.bench import cases
from sparseops._cli.bench.harness import GRAPH_WIDTH, Bench
from sparseops._cli.bench.results import Table

CUDA = True


def run(bench: Bench) -> Iterator[Table]:
    jobs = list(product(cases.graph_dtypes(bench), bench.widths or [GRAPH_WIDTH], cases.GRAPH_JOBS))
    rows = [
        bench.compare(cases.graph_job(bench, name, a, label, width, dtype))
        for name, a in bench.inputs("power-law")
        for dtype, width, label in jobs
    ]
    yield Table("Graph operations (the peers do attention in three steps)", rows)
