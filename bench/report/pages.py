"""Each suite's full report, and the generated blocks of the README and the manual.

A block lies between `<!-- generated: NAME -->` and `<!-- end -->`. NAME is `headlines`, a suite (which gives
its hardware), `suite.table`, or a plot's file.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from bench.harness.results import FormatError, Results, load
from bench.report import host, models, pipelines, rows, selection, shapes, training
from bench.report.headlines import headlines
from bench.report.plots import Plot, draw, is_drawn
from bench.report.tables import Figure, paragraphs, points, span, table

TABLES: dict[str, dict[str, Callable[[Results], str]]] = {
    "ops": {"replay": training.ops, "eager": training.eager, "losses": training.losses},
    "head": {"peers": training.head, "chunks": training.head_chunks},
    "step": {"steps": training.step},
    "language": {"jobs": selection.language, "bodies": selection.long_bodies},
    "sampling": {"normal": selection.sampling, "others": selection.other_logits},
    "rows": {"summary": rows.summary},
    "model": {
        "chooser": models.chooser,
        "published": models.published_model,
        "traffic": models.traffic,
        "softmax": rows.softmax,
    },
    "sums": {"choices": models.sums},
    "pipelines": {"batches": pipelines.batches, "ranges": pipelines.ranges},
    "networks": {"networks": pipelines.networks},
    "copies": {"copies": pipelines.copies},
    "shapes": {"corners": shapes.corners, "random": shapes.drawn},
    "host": {"softmax": host.on_a_gpu},
    "cpu": {"jobs": host.with_no_gpu},
    "simulator": {"sizes": host.simulator},
    "calls": {"calls": host.calls},
}
PLOTS: dict[str, dict[str, Callable[[Results], Plot]]] = {
    "ops": {"ops.png": training.ops_plot, "eager.png": training.eager_plot},
    "language": {"selection.png": selection.selection_plot},
    "sampling": {"sampling.png": selection.sampling_plot},
    "rows": {"rows.png": rows.rows_plot},
}
_OPENING, _CLOSING = r"<!-- generated: (\S+) -->", "<!-- end -->"
_MOST_COLUMNS = 20


def tables_of(results: Results) -> str:
    failed = [(each, why.replace("`", "")) for each in results.records for why in each.failures]
    failures = "\n".join(f"- {each.point}, {each.contender}: `{why}`" for each, why in failed)
    return paragraphs(*(write(results) for write in TABLES[results.suite].values()), failures)


def plots_of(results: Results) -> dict[str, Plot]:
    plots = {name: make(results) for name, make in PLOTS.get(results.suite, {}).items() if results.points}
    return {name: plot for name, plot in plots.items() if any(panel.ticks for panel in plot.panels)}


def report(results: Results) -> str:
    runs = [", ".join(map(" ".join, run.environment.items())) + f". {run.note}" for run in results.runs]
    times = [
        {"Every time, µs": at.name}
        | {n: f"{at.microseconds(n):,.1f}" + " (no graph)" * (not r.captured) for n, r in at.records.items()}
        | {"Our settings": at.record("ours").config}
        for at in points(results)
        if at.record("*").is_timed
    ]
    is_narrow = len({title for row in times for title in row}) <= _MOST_COLUMNS
    title = f"# `python -m bench {results.suite}`"
    return paragraphs(title, *map(str.rstrip, runs), tables_of(results), table(times) * is_narrow) + "\n"


def _hardware(results: Results, link: str) -> str:
    if not (runs := results.runs):
        return f"`python -m bench {results.suite}` has no saved results yet."

    def listed(values: Iterable[str], joint: str) -> str:
        return joint.join(dict.fromkeys(filter(None, values)))

    dates = [run.environment["date"][:10] for run in runs]
    facts = {
        " with PyTorch {}": listed((run.environment.get("torch", "") for run in runs), " and "),
        ", {}.": listed((min(dates), max(dates)), " to "),
        " The ceiling is {} GB/s.": span(",.0f", [Figure(run.ceiling_gb_per_s or "nan") for run in runs]),
        " {}": listed((run.note for run in runs), " "),
    }
    return f"[Measured]({link}) on {results.card}" + "".join(t.format(v) for t, v in facts.items() if v)


def fill(page: Path, saved: Mapping[str, Results], folder: Path) -> str:
    def block(name: str) -> str:
        link = Path(os.path.relpath(folder / name, page.parent)).as_posix()
        suite, _, part = name.partition(".")
        if name == "headlines":
            return headlines(saved)
        if name in TABLES:
            return _hardware(saved[name], f"{link}.md")
        if part in TABLES.get(suite, {}):
            return TABLES[suite][part](saved[suite]) if saved[suite].points else ""
        for suite in [suite for suite, names in PLOTS.items() if name in names]:
            return f"![{plot.title}]({link})" if (plot := plots_of(saved[suite]).get(name)) else ""
        raise FormatError(f"{page} has a block {name!r}, which nothing generates")

    # The text before the first block, then each name and the text that follows it.
    text, *rest = re.split(_OPENING, page.read_text("utf-8"))
    if _CLOSING in text:
        raise FormatError(f"{page} has {_CLOSING} before any block")
    for name, tail in zip(rest[::2], rest[1::2], strict=True):
        if tail.count(_CLOSING) != 1:
            raise FormatError(f"the block {name!r} of {page} needs exactly one {_CLOSING}")
        text += paragraphs(f"<!-- generated: {name} -->", block(name), tail[tail.index(_CLOSING) :])
    return text


def refresh(texts: Mapping[Path, str], plots: Mapping[Path, Plot], only_check: bool = False) -> list[Path]:
    """Write the files that are out of date, and return them."""
    stale = [path for path, text in texts.items() if not path.exists() or path.read_text("utf-8") != text]
    stale += [path for path, plot in plots.items() if not is_drawn(plot, path)]
    for path in () if only_check else stale:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path in texts:
            path.write_text(texts[path], "utf-8")
        else:
            draw(plots[path], path)
    return stale


def refresh_all(pages: list[Path], folder: Path, only_check: bool) -> list[Path]:
    if not any(folder.glob("*.json")):
        raise FormatError(f"{folder} has no saved results; pass their folder as --results")
    paths = {suite: folder / f"{suite}.json" for suite in TABLES}
    saved = {suite: load(path, suite) if path.exists() else Results(suite) for suite, path in paths.items()}
    texts = {folder / f"{suite}.md": report(results) for suite, results in saved.items() if results.points}
    texts |= {page: fill(page, saved, folder) for page in pages}
    plots = {folder / name: plot for results in saved.values() for name, plot in plots_of(results).items()}
    return refresh(texts, plots, only_check)
