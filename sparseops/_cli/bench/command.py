"""`sparseops bench`: refuse what cannot work, run the suites, and report."""

import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from sparseops._cli.bench import machine, report, suites
from sparseops._cli.bench.harness import Bench
from sparseops._cli.bench.results import Table, as_json, summarise
from sparseops._cli.console import Failure, Progress, cause

# With more waiting than this, a parallel call may take a whole time slice of the scheduler.
_BUSY_SHARE = 0.15


def run_benchmark(options: Namespace) -> None:
    """Run the command with its parsed flags."""
    if options.json not in (None, "-"):
        _require_writable(options.json)
    if options.plot is not None:
        _require_chart(options.plot)
    progress = Progress()
    try:
        _run(options, progress)
    except MemoryError as error:
        raise Failure(f"not enough memory ({progress.step}): {cause(error)}") from None
    finally:
        progress.clear()


def _run(options: Namespace, progress: Progress) -> None:
    def show(text: str) -> None:
        progress.clear()
        if options.json != "-":
            print(text, end="\n\n", flush=True)

    bench = Bench(options, progress)
    names = suites.select(options.suite, bench)
    bench.read(options.files)
    progress.show("measuring memory bandwidth")
    about = machine.describe(bench.device, bench.threads)
    show(report.heading(about))
    tables: list[tuple[str, Table]] = []
    for name in names:
        for table in suites.load(name).run(bench):
            tables.append((name, table))
            show(report.table(table))
    about["waiting_share"] = machine.waiting_share()
    if about["waiting_share"] > _BUSY_SHARE:
        bench.note(
            f"threads spent {about['waiting_share']:.0%} of their time waiting for a core, so these times are "
            "unreliable. Stop other programs, or lower --threads"
        )
    summaries = summarise(table for _, table in tables)
    show(report.closing([table for _, table in tables], summaries, bench))
    if options.json is not None:
        context = {"machine": about, "peers": bench.peers.versions, "inputs": bench.used, "notes": bench.notes}
        text = json.dumps(context | as_json(tables, summaries), indent=2)
        if options.json == "-":
            print(text, flush=True)
        else:
            with _writing(options.json) as path:
                path.write_text(text + "\n")
    if options.plot is not None:
        with _writing(options.plot) as path:
            import_module("sparseops._cli.bench.chart").draw(summaries, about, bench, path)


@contextmanager
def _writing(name: str) -> Iterator[Path]:
    try:
        yield Path(name)
    except OSError as error:
        raise Failure(f"cannot write {name}: {cause(error)}") from None


def _require_writable(name: str) -> None:
    with _writing(name) as path:
        existed = path.exists()
        path.open("ab").close()
        if not existed:
            path.resolve().unlink()


def _require_chart(name: str) -> None:
    if Path(name).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise Failure(f"--plot needs a name that ends in .png, .svg or .pdf, but it is {name!r}")
    _require_writable(name)
    try:
        import_module("matplotlib.figure")
    except ImportError:
        raise Failure("--plot needs matplotlib: pip install matplotlib") from None
