"""The cost of a call on tiny operands, and of preparing a matrix."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sparseops._cli.bench import cases
from sparseops._cli.bench.generated import generate
from sparseops._cli.bench.harness import Bench
from sparseops._cli.bench.results import OURS, PREPARATION, Column, Table

CALL = Column("call_cost", "call cost", "our time over SciPy's or NumPy's", worst=max)
IN_PRODUCTS = Column(
    "prepare_in_scipy_mvs", "in SciPy mvs", "preparation over the time of SciPy's mv", "{:.1f}".format, max
)

_FUNCTIONS = {"maximum": "float32", "pow": "float64", "floor_divide": "int32", "bitwise_and": "int64"}


def run(bench: Bench) -> Iterator[Table]:
    a = generate("stencil", 0)  # The smallest cube.
    tiny = [
        cases.product(bench, f"{a.nnz} entries", a, width, dtype)
        for dtype in cases.product_dtypes(bench, a)
        for width in (None, 4)
    ]
    tiny += [cases.elementwise(bench, name, np.dtype(dtype), (10,), (10,)) for name, dtype in _FUNCTIONS.items()]
    rows = [bench.compare(replace(case, prepares=False, traffic=0).only("scipy", "numpy")) for case in tiny]
    for row in rows:
        row.figures = {CALL: row.seconds[OURS] / row.seconds["scipy" if "scipy" in row.seconds else "numpy"]}
    yield Table("Calls on tiny operands", rows)

    rows = [
        bench.compare(cases.product(bench, name, a, None, dtype).only("scipy"))
        for name, a in bench.inputs("rmat", "stencil", "uniform", "pruned")
        for dtype in cases.product_dtypes(bench, a)
    ]
    for row in rows:
        seconds = row.figures[PREPARATION]
        row.figures = {PREPARATION: seconds, IN_PRODUCTS: seconds / row.seconds["scipy"]}
    yield Table("Preparing a matrix", rows)
