"""What the report tells a user."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparseops as so
from sparseops._integrations import decision
from sparseops._integrations.report import Report, Row


def new_rows(function):
    """The calls that a function adds to each row."""
    before = {row[:3]: row.calls for row in so.report().rows}
    with so.accelerate():
        function()
    added = {row[:3]: row.calls - before.get(row[:3], 0) for row in so.report().rows}
    return {key: calls for key, calls in added.items() if calls}


class Scaled(sp.csr_array):
    def _matmul_vector(self, other):
        return 2 * super()._matmul_vector(other)


@pytest.mark.parametrize(
    ("convert", "size", "word"),
    [
        (sp.csr_array, 40_000, "taken"),
        (sp.csr_array, 10, "under 30,000 multiplications"),
        (lambda a: a.astype("int16"), 40_000, "int16"),
        (sp.dok_array, 10, "DOK"),
        (Scaled, 40_000, "Scaled overrides _matmul_vector"),
    ],
)
def test_a_row_names_the_reason(monkeypatch, convert, size, word):
    monkeypatch.delenv("SPARSEOPS_ACCELERATE_THRESHOLD")
    a = convert(sp.eye_array(size, format="csr"))
    (((library, operation, outcome), calls),) = new_rows(lambda: [a @ np.ones(size, a.dtype) for _ in range(3)]).items()
    assert (library, operation, calls) == ("SciPy", "sparse @ x", 3)
    assert word in outcome
    (row,) = [row for row in so.report().rows if row[:3] == (library, operation, outcome)]
    assert (row.seconds is None) == outcome.startswith("small")


def test_time_within_another_librarys_call_is_counted_once(monkeypatch):
    now = [0.0]

    def spend(seconds):
        now[0] += seconds

    def outer():
        spend(1)
        decision.run("inner library", "call", None, spend, 2)
        decision.run("outer library", "step", None, spend, 4)

    monkeypatch.setattr(decision, "perf_counter", lambda: now[0])
    monkeypatch.setattr(
        decision, "tallies", lambda all=decision.tallies: {k: v for k, v in all().items() if "library" in k[0]}
    )
    decision.run("outer library", "call", "a reason", outer)
    assert so.report().rows == (("outer library", "call", "a reason", 1, 5), ("inner library", "call", "taken", 1, 2))


def test_the_run_is_the_time_for_which_the_switch_was_on(python):
    script = """
        import time, sparseops as so
        print(so.report())
        with so.accelerate(), so.accelerate():
            time.sleep(0.05)
        seconds = so.report().seconds
        time.sleep(0.01)
        print(so.report().seconds == seconds >= 0.05)
    """
    lines = python(script).splitlines()
    assert (lines[0], lines[-1]) == ("The switch has not been on: call sparseops.accelerate() first.", "True")


@pytest.mark.parametrize(
    ("taken", "left", "advice"),
    [(6, 0.1, "would have taken longer"), (0.1, 0.1, "little to gain"), (0.1, 6, "begin with SciPy's x @ sparse: LIL")],
)
def test_the_last_lines_say_whether_it_helped_and_what_to_change(taken, left, advice):
    rows = Row("SciPy", "x @ sparse", "LIL", 1_000, left), Row("SciPy", "sparse @ x", "taken", 7, taken)
    *table, verdict, shares = str(Report(rows, (), 10)).splitlines()
    assert table[1].split() == ["SciPy", "x", "@", "sparse", "1,000", f"{left:.3f}", "LIL"]
    assert advice in verdict
    split = f"{taken / 10:.0%} taken, {left / 10:.0%} left"
    assert shares == f"These calls took {(taken + left) / 10:.0%} of the run's 10.00 s: {split}."


def test_calls_that_overlap_in_threads_are_explained():
    rows = (Row("SciPy", "sparse @ x", "taken", 8, 2.0),)
    assert "threads overlapped" in str(Report(rows, (), 1.0))
    assert "threads overlapped" not in str(Report(rows, (), 2.0))


def test_reports_are_equal_if_they_say_the_same():
    rows = (Row("SciPy", "sparse @ x", decision.TAKEN, 1, 0.5),)
    assert len({Report(rows, (), 1.0), Report(rows, (), seconds=1.0), Report(rows, (), 2.0)}) == 2
