"""SciPy's conjugate gradients on a stencil, with our matrix and with its own."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import sparseops as so
from sparseops._cli.bench.checking import Expected
from sparseops._cli.bench.harness import Bench, Case
from sparseops._cli.bench.results import OURS, SPEEDUP, Row, Table
from sparseops._core.dtypes import FLOAT32, FLOAT64

# Several solves, so that a turn is not mostly the aftermath of the other contender's spinning threads.
_TURN_SECONDS = 0.6


def run(bench: Bench) -> Iterator[Table]:
    import scipy.sparse
    from scipy.sparse.linalg import cg

    name, pattern = bench.generated("stencil")
    a = 27 * scipy.sparse.eye_array(pattern.shape[0], format="csr") - pattern.astype(bool)
    solution = bench.random(a.shape[:1], FLOAT64)
    b = a @ solution

    def solve(matrix: Any) -> Any:
        return cg(matrix, b, rtol=1e-8)[0]

    # The solve stops once it has about the digits of float32.
    expected, peers = Expected(solution, FLOAT32), {"scipy": lambda: partial(solve, a)}
    case = Case("cg", name, "float64", expected, lambda: partial(solve, so.asparse(a)), peers)
    rows = [_compare(bench, case)]
    try:
        limits = import_module("threadpoolctl").threadpool_limits
    except ImportError:
        bench.note("holding BLAS to one thread needs threadpoolctl")
    else:
        with limits(1, user_api="blas"):
            rows.append(_compare(bench, replace(case, operation="cg, BLAS on 1 thread")))
    yield Table("A whole solve (mean times, so that stalls count)", rows)


def _compare(bench: Bench, case: Case) -> Row:
    row = case.row(bench.time({OURS: bench.checked(case), **bench.checked_peers(case)}, _TURN_SECONDS, sustained=True))
    row.figures[SPEEDUP] = row.seconds["scipy"] / row.seconds[OURS]
    return row
