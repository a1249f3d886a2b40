"""Scans, selection and sorting, and top-k and sampling."""

from bench.harness.results import Results
from bench.report.plots import Panel, Plot
from bench.report.tables import (
    SHARE,
    Row,
    best,
    cell,
    microseconds,
    over,
    over_each,
    shape,
    shown,
    speed,
    table,
    time,
)
from bench.sampling.jobs import HARD, USUAL

_TITLES = {"robust_z": "robust z-score", "norm_and_quantise": "residual, RMSNorm and fp8"}
_PEERS = ("compile", "torch", "cupy")
_SAMPLERS = ("torch", "flashinfer", "sglang")
_WORK = {
    "sample-top-k-top-p": "Sample, top-k 50 and top-p 0.9",
    "sample-top-p": "Sample, top-p 0.9",
    "sample-min-p": "Sample, min-p 0.05",
    "sample": "Sample, no filter",
    "filter-50": "Filter, top-k 50",
    "topk-64": "Top-k 64",
    "topk-2048": "Top-k 2,048",
}


def _job(point: str) -> Row:
    title, size = point.split("/")
    return {"Job": _TITLES.get(title, title), "Shape": shape(size)}


def _jobs(results: Results) -> list[str]:
    return [point for point in results.points if point not in results.under("first-call")]


def language(results: Results) -> str:
    def row(point: str) -> Row:
        ours = results.at(point)
        own = {"Ours, ms": time(ours), "In an eager loop": time(ours, figure="wall_ms")}
        return (
            _job(point)
            | own
            | {"Share of the ceiling": shown(SHARE, ours.share)}
            | over_each(results, point, _PEERS)
        )

    return table(map(row, _jobs(results)))


def long_bodies(results: Results) -> str:
    def row(point: str) -> Row:
        _, form, turns = point.split("/")
        how, record = "unrolled" if form == "unrolled" else "in `fori_loop`", results.at(point)
        return {
            "`x = np.tanh(x - x.mean())`": f"{turns} steps, {how}",
            "First call with an empty cache, s": cell("{:.1f}", record["ms"] / 1e3, record),
        }

    return table(map(row, results.under("first-call")))


def selection_plot(results: Results) -> Plot:
    points = _jobs(results)
    series = {
        each: [speed(results.at(point, each), results.at(point, "torch")) for point in points]
        for each in ("ours", "compile", "cupy")
    }
    panel = Panel("", ["\n".join(_job(point).values()) for point in points], series)
    title = f"Scans, selection, sorting and groups, each a few lines of NumPy, on {results.card}"
    return Plot(title, "Speed over PyTorch", 1, [panel], "{:.1f}×")


def sampling(results: Results) -> str:
    def row(point: str) -> Row:
        (_, work, rows), ours = point.split("/"), results.at(point)
        return {
            "Job": _WORK[work],
            "Rows": shape(rows),
            "Ours, µs": microseconds(ours),
            "In an eager loop": microseconds(ours, figure="wall_ms"),
            "Share of the ceiling": shown(SHARE, ours.share),
        } | over_each(results, point, _SAMPLERS)

    return table(map(row, results.under(USUAL)))


def other_logits(results: Results) -> str:
    rows: dict[tuple[str, str], Row] = {}
    for point in results.points:
        (kind, work, count), ours = point.split("/"), results.at(point)
        if kind != USUAL:
            row = rows.setdefault((work, count), {"Job": _WORK[work], "Rows": shape(count)})
            usual, peer = results.at(f"{USUAL}/{work}/{count}"), best(results, point, *_SAMPLERS)
            row[kind] = cell("{:.2f}", speed(usual, ours), ours, usual) if kind in HARD else over(ours, peer)
    note = "A figure with × is speed over the best peer. One without is time over our time on normal logits."
    return table(rows.values(), note)


def sampling_plot(results: Results) -> Plot:
    def over_best_peer(point: str, library: str) -> float:
        return speed(best(results, point, library), best(results, point, *_SAMPLERS))

    panels = []
    for work, title in _WORK.items():
        points = [point for point in results.under(USUAL) if point.split("/")[1] == work]
        if points and work != "sample":
            series = {
                each: [over_best_peer(point, each) for point in points] for each in ("ours", *_SAMPLERS)
            }
            panels.append(Panel(title, [shape(point.split("/")[2]) for point in points], series))
    title = f"Top-k and sampling, by the number of rows of 151,936 float32 logits, on {results.card}"
    return Plot(title, "Speed over the best peer", 1, panels, "{:.1f}×")
