"""The benchmark's results as text."""

from typing import Any

from sparseops._cli.bench.harness import Bench
from sparseops._cli.bench.peers import REQUIRED
from sparseops._cli.bench.results import OURS, Column, Summary, Table, as_time

_FIRST = (OURS, *REQUIRED)


def hardware(about: dict[str, Any]) -> str:
    """The name of the GPU, or else of the CPU with its instruction set and threads."""
    threads = f"{about['threads']} thread{'s' * (about['threads'] > 1)}"
    return about["gpu"] or f"{about['cpu']}, {about['isa']}, {threads}"


def peer_versions(bench: Bench) -> str:
    """The libraries that took part."""
    return ", ".join(f"{name} {version}" for name, version in bench.peers.versions.items())


def heading(about: dict[str, Any]) -> str:
    """The lines above the tables: the version, the hardware and its bandwidth."""
    return (
        f"sparseops {about['version']} on {hardware(about)}\n"
        f"A large copy moves {about['copy_bytes_per_second'] / 1e9:.1f} GB/s here. "
        "Each result is checked against SciPy or NumPy before it is timed."
    )


def table(results: Table) -> str:
    """A line for each case, with a column for each contender and each figure."""
    rows = results.rows
    contenders = sorted(dict.fromkeys(who for row in rows for who in row.seconds), key=lambda who: who not in _FIRST)
    columns = list(dict.fromkeys(column for row in rows for column in row.figures))
    lines = [["operation", "input", "case", *contenders, *(column.header for column in columns)]]
    for row in rows:
        times = [as_time(row.seconds[who]) if who in row.seconds else "-" for who in contenders]
        figures = [column.text(row.figures[column]) if column in row.figures else "-" for column in columns]
        lines.append([row.operation, row.input, row.detail, *times, *figures])
    return f"{results.title}\n{_aligned(lines, range(3, len(lines[0])))}"


def closing(tables: list[Table], summaries: dict[Column, list[Summary]], bench: Bench) -> str:
    """The key to the tables, and then each operation's summary."""
    columns = dict.fromkeys(column for each in tables for row in each.rows for column in row.figures)
    key = [f"{column.header}: {column.meaning}" for column in columns]
    key += [f"{name}: {m['shape'][0]:,} x {m['shape'][1]:,}, {m['nnz']:,} entries" for name, m in bench.used.items()]
    blocks = ["\n".join([*key, f"peers: {peer_versions(bench)}", *(f"note: {note}" for note in bench.notes)])]
    for column, group in summaries.items():
        lines = [[column.header, "cases", "geometric mean", "worst", "worst case"]]
        for each in group:
            figures = column.text(each.mean), column.text(each.worst.figures[column])
            lines.append([each.operation, str(len(each.rows)), *figures, f"{each.worst.input}, {each.worst.detail}"])
        blocks.append(_aligned(lines, range(1, 4)))
    return "\n\n".join(blocks)


def _aligned(lines: list[list[str]], numbers: range) -> str:
    """Pad the cells, those of the columns in `numbers` to the right, and rule off the first line."""
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    ruled = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join(
        "  ".join((str.rjust if i in numbers else str.ljust)(cell, widths[i]) for i, cell in enumerate(line)).rstrip()
        for line in ruled
    )
