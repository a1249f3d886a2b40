"""Each job's share of the ceiling: ours through autograd, beside each peer's best form."""

from pathlib import Path

from matplotlib.figure import Figure

from bench.ops.jobs import LARGE_JOBS, LIBRARIES
from bench.ops.results import Results

# These stay distinct for colour-blind readers.
COLOURS = {
    "ours": "#0072B2",
    "eager": "#999999",
    "compile": "#D55E00",
    "quack": "#009E73",
    "liger": "#E69F00",
}


def save_plot(results: Results, path: Path) -> None:
    jobs = [job for job in LARGE_JOBS if job in results.jobs]
    figure = Figure(figsize=(13, 4), layout="constrained")
    panel = figure.subplots()
    width = 0.8 / len(LIBRARIES)
    for slot, (library, label) in enumerate(LIBRARIES.items()):
        names = ["ours" if library == "ours" else results.fastest(job, library) or library for job in jobs]
        percents = [100 * (results.share(job, name) or 0) for job, name in zip(jobs, names, strict=True)]
        if any(percents):
            positions = [index - 0.4 + (slot + 0.5) * width for index in range(len(jobs))]
            panel.bar(positions, percents, width, color=COLOURS[library], label=label)
    panel.axhline(100, color="grey", linestyle="--", linewidth=1, label="ceiling")
    panel.set_xticks(range(len(jobs)), ["\n".join(job.name.rsplit("_", 1)) for job in jobs], fontsize=8)
    panel.set_ylabel("share of the ceiling (%)")
    panel.set_title(f"{results.environment['card']}, bfloat16, ceiling {results.ceiling.gb_per_s:,.0f} GB/s")
    figure.legend(loc="outside lower center", ncols=len(LIBRARIES) + 1)
    figure.savefig(path, dpi=100)
