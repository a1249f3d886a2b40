"""Share of the ceiling against width, one panel per workload."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.rows.points import CONTENDERS, MAIN_WIDTHS, WORKLOADS, Point
from bench.rows.results import Results

# Markers and colours that stay distinct for colour-blind readers.
STYLES: dict[str, dict[str, Any]] = {
    "ours": {"color": "#0072B2", "marker": "o", "linewidth": 2.5, "zorder": 3},
    "one_block": {"color": "#56B4E9", "marker": "s"},
    "two_barrier": {"color": "#009E73", "marker": "D"},
    "torch_compile": {"color": "#D55E00", "marker": "^"},
    "triton": {"color": "#E69F00", "marker": "v"},
}


def save_plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(12, 7), layout="constrained")
    panels = figure.subplots(2, 3, sharex=True, sharey=True)
    for panel, workload in zip(panels.flat, WORKLOADS, strict=True):
        panel.axhline(100, color="grey", linestyle="--", linewidth=1)
        for contender, label in CONTENDERS.items():
            shares = [results.share(Point(workload, width), contender) for width in MAIN_WIDTHS]
            percents = [100 * share if share else float("nan") for share in shares]
            panel.plot(percents, label=label if any(shares) else None, markersize=5, **STYLES[contender])
        panel.set_title(workload)
        panel.set_xticks(range(len(MAIN_WIDTHS)), [f"{width:,}" for width in MAIN_WIDTHS])
        panel.set(xlabel="row width", ylabel="share of the ceiling (%)")
        panel.label_outer()
        panel.grid(alpha=0.3)
    panels[0, 0].set_ylim(0, max(110, panels[0, 0].get_ylim()[1]))
    legend = {
        line.get_label(): line for panel in panels.flat for line in panel.get_legend_handles_labels()[0]
    }
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=len(CONTENDERS))
    figure.suptitle(f"{results.environment['card']}, float32, ceiling {results.ceiling.gb_per_s:,.0f} GB/s")
    figure.savefig(path, dpi=120)
