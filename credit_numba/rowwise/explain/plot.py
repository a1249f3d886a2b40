"""An explanation's predicted times against the width, as a picture."""

import os
from typing import Any

from credit_numba.errors import ArgumentError
from credit_numba.figures import new_figure


def save_plot(facts: dict[str, Any], path: str) -> None:
    if not os.path.splitext(path)[1]:
        raise ArgumentError(f"the plot's path is {path!r}; end it with a format, such as .png or .svg")
    figure = new_figure(11, 4.5)
    times, shares = figure.subplots(1, 2, sharex=True)
    curve = facts["against_width"]
    ceiling = {each["width"]: facts["ceiling_seconds"] * each["width"] / facts["width"] for each in curve}
    for family in ("one block", "cluster", "split"):
        seconds = {each["width"]: each["seconds"][family] for each in curve if family in each["seconds"]}
        times.plot(
            list(seconds), [1e6 * time for time in seconds.values()], marker=".", label=f"best {family}"
        )
        shares.plot(list(seconds), [100 * ceiling[width] / seconds[width] for width in seconds], marker=".")
    times.plot(
        list(ceiling), [1e6 * time for time in ceiling.values()], "k--", lw=1, label="bandwidth ceiling"
    )
    times.set(yscale="log", ylabel="predicted time (µs)")
    shares.set(ylabel="share of the ceiling (%)", ylim=(0, 110))
    for axes in (times, shares):
        axes.set_xscale("log", base=2)
        axes.set_xlabel("row width")
        axes.grid(alpha=0.3)
        axes.axvline(facts["width"], color="grey", lw=1, label="this call")
        if facts["crossover"]:
            axes.axvline(facts["crossover"], color="red", lw=1, ls=":", label="crossover")
    times.legend()
    title = f"{facts['function']}, {facts['rows']:,} rows, {facts['device']['name']}"
    figure.suptitle(title, parse_math=False, usetex=False)
    try:
        figure.savefig(path)
    except (OSError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"the plot cannot be saved as {path}: {error}") from None
