"""float16 and bfloat16 against float32, with a dense operand that outgrows the cache."""

from collections.abc import Iterator
from functools import partial

from sparseops._cli.bench import cases
from sparseops._cli.bench.harness import Bench
from sparseops._cli.bench.results import Column, Table
from sparseops._core.dtypes import FLOAT16, FLOAT32, bfloat16

CUDA = True

COST = Column("half_cost", "half cost", "our time over that in float32", worst=max)

_WIDTH = 256


def run(bench: Bench) -> Iterator[Table]:
    rows, halves, width = [], [FLOAT16], max(bench.widths, default=_WIDTH)
    try:
        halves.append(bfloat16())
    except TypeError as error:
        bench.note(str(error))
    for name, matrix in bench.inputs("rmat"):
        a = matrix.real
        for make in (
            partial(cases.product, bench, name, a, width),
            partial(cases.masked_product, bench, name, a, width),
            partial(cases.graph_job, bench, name, a, "copy_u_sum", width),
        ):
            single = make(FLOAT32)
            rows += [bench.against(make(dtype), "float32", single, COST) for dtype in halves]
    yield Table("Half precision", rows)
