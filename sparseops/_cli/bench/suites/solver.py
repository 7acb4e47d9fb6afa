"""SciPy's conjugate gradients on a stencil, with our matrix and with its own."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

import sparseops as so
from sparseops._cli.bench.checking import Expected
from sparseops._cli.bench.generated import stencil_system
from sparseops._cli.bench.harness import Bench, Case
from sparseops._cli.bench.results import Table
from sparseops._core.dtypes import FLOAT32, FLOAT64


def run(bench: Bench) -> Iterator[Table]:
    from scipy.sparse.linalg import cg

    name, pattern = bench.generated("stencil")
    a = stencil_system(pattern)
    solution = bench.random(a.shape[:1], FLOAT64)
    b = a @ solution

    def solve(matrix: Any) -> Any:
        return cg(matrix, b, rtol=1e-8)[0]

    # The solve stops once it has about the digits of float32.
    expected, usual = Expected(solution, FLOAT32), {"scipy": lambda: partial(solve, a)}
    case = Case("cg", name, "float64", expected, lambda: partial(solve, so.asparse(a)), usual)
    peers = bench.checked_peers(case)
    rows = [bench.compare_job(case, peers)]
    with threadpool_limits(1, user_api="blas"):
        rows.append(bench.compare_job(replace(case, operation="cg, BLAS on 1 thread"), peers))
    yield Table("A whole solve (mean times, so that stalls count)", rows)
