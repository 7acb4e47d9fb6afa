"""The summary as a chart: a bar for each operation's geometric mean, and a dot for each of its cases."""

import textwrap
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from sparseops._cli.bench import report
from sparseops._cli.bench.harness import Bench
from sparseops._cli.bench.results import Column, Summary
from sparseops._cli.console import Failure

_GOOD, _BAD, _INK, _FAINT = "#7db3dd", "#f0a868", "#1d2b36", "#66737d"


def draw(summaries: dict[Column, list[Summary]], about: dict[str, Any], bench: Bench, path: Path) -> None:
    """Save a panel for each kind of figure."""
    if not summaries:
        raise Failure(f"cannot draw {path}: this run has no ratios")
    heights = [0.8 + 0.36 * len(group) for group in summaries.values()]
    figure = Figure(figsize=(8.5, sum(heights) + 1), dpi=150)
    figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.1)
    panels = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    for panel, (column, group) in zip(panels, summaries.items(), strict=True):
        _draw_panel(panel, column, group)
    title = f"sparseops {about['version']} on {report.hardware(about)}"
    figure.suptitle(title, x=0.015, ha="left", weight="bold", color=_INK)
    caption = f"Bars: geometric means. Dots: single cases. Peers: {report.peer_versions(bench)}."
    if bench.used:
        caption += f" Inputs: {', '.join(bench.used)}."
    figure.supxlabel(textwrap.fill(caption, 135), x=0.015, ha="left", size=8, color=_FAINT, parse_math=False)
    figure.savefig(path)


def _draw_panel(panel: Any, column: Column, group: list[Summary]) -> None:
    """Draw one figure's summaries on a log scale. Bars start at 1, so that a loss shows as clearly as a gain."""
    for place, each in enumerate(group):
        good = (each.mean >= 1) == (column.worst is min)
        panel.barh(place, each.mean - 1, left=1, height=0.62, color=_GOOD if good else _BAD)
        panel.plot(each.values, [place] * len(each.values), "o", markersize=3.5, color=_INK, alpha=0.65, mew=0)
        beside = panel.get_yaxis_transform()
        panel.text(1.01, place, column.text(each.mean), transform=beside, va="center", weight="bold", color=_INK)
    values = [1.0, *(value for each in group for value in each.values)]
    low, high = min(values) / 1.3, max(values) * 1.3
    panel.set(xscale="log", xlim=(low, high), ylim=(len(group) - 0.4, -0.6), axisbelow=True)
    panel.set_yticks(range(len(group)), [each.operation for each in group])
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 8 * low else (1, 1.2, 1.5, 2, 3, 4, 6, 8)))
    panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    panel.xaxis.set_minor_locator(NullLocator())
    panel.set_xlabel(textwrap.fill(f"{column.header}: {column.meaning}", 90), color=_FAINT, size=9)
    panel.axvline(1, color=_INK, linewidth=1)
    panel.grid(axis="x", color="#e3e7ea")
    panel.spines[:].set_visible(False)
    panel.tick_params(length=0, labelcolor=_INK)
