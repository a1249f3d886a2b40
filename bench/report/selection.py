"""Scans, selection and sorting, and top-k and sampling."""

from bench.harness.results import Results
from bench.report.plots import Panel, Plot
from bench.report.tables import At, Row, points, shape, table
from bench.sampling.jobs import HARD, USUAL

_TITLES = {"robust_z": "robust z-score", "norm_and_quantise": "residual, RMSNorm and fp8"}
_SAMPLERS = {each: f"{each}*" for each in ("torch", "flashinfer", "sglang")}
_WORK = {
    "sample-top-k-top-p": "Sample, top-k 50 and top-p 0.9",
    "sample-top-p": "Sample, top-p 0.9",
    "sample-min-p": "Sample, min-p 0.05",
    "sample": "Sample, no filter",
    "filter-50": "Filter, top-k 50",
    "topk-64": "Top-k 64",
    "topk-2048": "Top-k 2,048",
}


def _jobs(results: Results) -> dict[At, Row]:
    jobs = [at for at in points(results) if at.parts[0] != "first-call"]
    return {at: {"Job": _TITLES.get(at.parts[0], at.parts[0]), "Shape": shape(at.parts[1])} for at in jobs}


def language(results: Results) -> str:
    return table(
        job
        | {"Ours, ms": f"{at():.3f}", "In an eager loop": f"{at('ours', 'wall_ms'):.3f}"}
        | {"Share of the ceiling": f"{at.share():.0%}", **at.over_each("compile", "torch", "cupy")}
        for at, job in _jobs(results).items()
    )


def long_bodies(results: Results) -> str:
    forms = {"unrolled": "unrolled", "fori_loop": "in `fori_loop`"}
    return table(
        {
            "`x = np.tanh(x - x.mean())`": f"{at.parts[2]} steps, {forms[at.parts[1]]}",
            "First call with an empty cache, s": f"{at() / 1e3:.1f}",
        }
        for at in points(results, "first-call/*")
    )


def selection_plot(results: Results) -> Plot:
    jobs = _jobs(results)
    series = {each: [at.over("torch", by=each) for at in jobs] for each in ("ours", "compile", "cupy")}
    panel = Panel("", ["\n".join(job.values()) for job in jobs.values()], series)
    title = f"Scans, selection, sorting and groups, each a few lines of NumPy, on {results.card}"
    return Plot(title, "Speed over PyTorch", 1, [panel], "{:.1f}×")


def _batch(at: At) -> Row:
    return {"Job": _WORK[at.parts[1]], "Rows": shape(at.parts[2])}


def sampling(results: Results) -> str:
    return table(
        _batch(at)
        | {
            "Ours, µs": f"{at.microseconds():,.1f}",
            "In an eager loop": f"{at.microseconds('ours', 'wall_ms'):,.1f}",
        }
        | {"Share of the ceiling": f"{at.share():.0%}", **at.over_each(*_SAMPLERS)}
        for at in points(results, f"{USUAL}/*")
    )


def other_logits(results: Results) -> str:
    rows: dict[str, Row] = {}
    for at in points(results):
        kind, _, job = at.name.partition("/")
        if kind != USUAL:
            slowdown, speed = at() / At(results, f"{USUAL}/{job}")(), at.over(*_SAMPLERS.values())
            rows.setdefault(job, _batch(at))[kind] = f"{slowdown:.2f}" if kind in HARD else f"{speed:.2f×}"
    note = "A figure with × is speed over the best peer. One without is time over our time on normal logits."
    return table(rows.values(), note)


def sampling_plot(results: Results) -> Plot:
    patterns, panels = {"ours": "ours"} | _SAMPLERS, []
    for work, title in _WORK.items():
        if jobs := points(results, f"{USUAL}/{work}/*"):
            series = {n: [at.over(*_SAMPLERS.values(), by=by) for at in jobs] for n, by in patterns.items()}
            panels.append(Panel(title, [shape(at.parts[2]) for at in jobs], series))
    title = f"Top-k and sampling, by the number of rows of 151,936 float32 logits, on {results.card}"
    return Plot(title, "Speed over the best peer", 1, panels, "{:.1f}×")
