"""Our calls alternating with PyTorch's, against the two timed apart."""

from collections.abc import Iterator
from functools import partial

from sparseops._cli.bench import cases
from sparseops._cli.bench.harness import WIDTH, Bench, Case
from sparseops._cli.bench.results import OURS, Column, Row, Table
from sparseops._cli.bench.timing import Call

NEEDS = ("torch",)

COST = Column("alternating_cost", "cost", "the time of the pair over the sum of the two apart", worst=max)

# Longer than an idle thread pool spins, so that a turn is not mostly the last one's aftermath.
_TURN_SECONDS = 0.15


def run(bench: Bench) -> Iterator[Table]:
    import torch

    rows = []
    for name, a in bench.inputs("rmat", "pruned"):
        features, weights = torch.ones(a.shape[0], WIDTH), torch.ones(WIDTH, WIDTH)
        steps = {"linear": partial(torch.mm, features, weights), "tanh": partial(torch.tanh, features)}
        for make in cases.products(bench, name, a, cases.product_dtypes(bench, a)[0]):
            case = make()
            rows += [_alternate(bench, case, label, step) for label, step in steps.items()]
    yield Table("Alternating with PyTorch (mean times, so that stalls count)", rows)


def _alternate(bench: Bench, case: Case, label: str, step: Call) -> Row:
    ours = bench.checked(case)

    def pair() -> None:
        ours()
        step()

    times = bench.time({OURS: ours, "torch": step, "pair": pair}, _TURN_SECONDS, sustained=True)
    cost = times["pair"] / (times[OURS] + times["torch"])
    return Row(case.operation, case.input, f"{case.detail}, then {label}", times, {COST: cost})
