"""The plot writer. Pixels depend on matplotlib's version, so each file records what it was drawn from."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bench.report.tables import LABELS

# These stay distinct for colour-blind readers.
_COLOURS = {
    "ours": "#0072B2",
    "torch": "#999999",
    "compile": "#D55E00",
    "one_block": "#56B4E9",
    **dict.fromkeys(("quack", "two_barrier", "cupy", "flashinfer"), "#009E73"),
    **dict.fromkeys(("liger", "triton", "sglang"), "#E69F00"),
}
_PLATE = {"facecolor": "white", "edgecolor": "none", "pad": 1}  # keeps the dashed line off a label
_MARKERS = "os^vD"


class Panel(NamedTuple):
    title: str
    ticks: list[str]
    series: Mapping[str, Sequence[float]]  # by library, with a value for each tick


class Plot(NamedTuple):
    title: str
    axis: str
    level: float  # where the dashed line is
    panels: Sequence[Panel]
    our_label: str = ""  # the format of the figure over each of our bars; with none, it draws lines

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()


def is_drawn(plot: Plot, path: Path) -> bool:
    return path.exists() and plot.fingerprint.encode() in path.read_bytes()


def draw(plot: Plot, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = math.ceil(len(plot.panels) / 4)
    columns = math.ceil(len(plot.panels) / rows)
    figure = Figure(figsize=(12, 1 + 3.2 * rows), layout="constrained")
    ratios = [len(panel.ticks) for panel in plot.panels] if rows == 1 else None
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False, width_ratios=ratios)
    legend = {}
    for axes, panel in zip(grid.flat, plot.panels, strict=False):
        series = {
            library: values for library, values in panel.series.items() if not all(map(math.isnan, values))
        }
        for slot, (library, values) in enumerate(series.items()):
            legend[LABELS[library]] = _draw_series(axes, plot, library, values, slot, len(series))
        axes.axhline(plot.level, color="grey", linestyle="--", linewidth=1, zorder=0)
        axes.set_xticks(range(len(panel.ticks)), panel.ticks, fontsize=8)
        axes.margins(x=0.03)
        axes.set_title(panel.title, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    for axes in grid.flat[len(plot.panels) :]:
        axes.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel(plot.axis)
    grid[0, 0].set_ylim(0, 1.04 * grid[0, 0].get_ylim()[1])
    figure.suptitle(plot.title, parse_math=False)
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100, metadata={"Source": plot.fingerprint})


def _draw_series(axes: Any, plot: Plot, library: str, values: Sequence[float], slot: int, slots: int) -> Any:
    colour, is_ours = _COLOURS[library], library == "ours"
    if not plot.our_label:
        style = {"marker": _MARKERS[slot], "markersize": 5, "linewidth": 1.5 + is_ours, "zorder": 2 + is_ours}
        return axes.plot(values, color=colour, **style)[0]
    width = 0.8 / slots
    bars = axes.bar(
        [at - 0.4 + (slot + 0.5) * width for at in range(len(values))], values, width, color=colour
    )
    if is_ours:
        axes.bar_label(
            bars, fmt=plot.our_label, fontsize=8, color=colour, fontweight="bold", padding=3, bbox=_PLATE
        )
    return bars
