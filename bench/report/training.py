"""The training ops, the linear head, and a whole step."""

from bench.harness.results import Record, Results, library_of, variant_of
from bench.ops.jobs import JOBS, LARGE_JOBS, Job
from bench.report.plots import Panel, Plot
from bench.report.tables import (
    LABELS,
    RATIO,
    SHARE,
    Row,
    best,
    cell,
    microseconds,
    most,
    over,
    over_each,
    quickest,
    shape,
    shown,
    speed,
    table,
    time,
)

_TITLES = {
    "softmax": "Softmax",
    "softmax_autograd": "Softmax and gradient",
    "cross_entropy": "Cross-entropy and gradient",
    "rms_norm": "RMSNorm and gradients",
    "layer_norm": "LayerNorm and gradients",
    "jsd": "Jensen-Shannon and gradient",
    "group_norm": "GroupNorm and SiLU",
}
_PEERS = ("torch", "compile", "quack", "liger")
_GIB = 2**30


def _job(point: str) -> Row:
    op, size = point.split("/")
    return {"Job": _TITLES[op], "Shape": shape(size)}


def _tick(job: Job) -> str:
    title, size = _job(job.name).values()
    return f"{title.partition(' and')[0]}\n{size}".replace(" × ", "\n× ", 1)


def through_autograd(results: Results, point: str, library: str, figure: str) -> Record:
    """The library's quickest form that goes through autograd."""
    records = [each for each in results.points[point].values() if library_of(each.contender) == library]
    is_direct = ("with_grad", "with_grad_in_place", "no_autograd")
    return quickest([each for each in records if not each.contender.endswith(is_direct)], figure)


def ops(results: Results) -> str:
    def row(point: str) -> Row:
        ours = results.at(point)
        own = {"Ours, ms": time(ours), "Share of the ceiling": shown(SHARE, ours.share)}
        return _job(point) | own | over_each(results, point, _PEERS)

    excess = most(
        record["peak_bytes"] / job.least_memory - 1
        for job in LARGE_JOBS
        for record in results.points.get(job.name, {}).values()
        if library_of(record.contender) == "ours"
    )
    note = "Our peak memory in the large jobs is at most {:.1%} above the inputs, outputs and gradients."
    return table(map(row, results.points), shown(note, excess))


def eager(results: Results) -> str:
    def row(point: str) -> Row:
        ours = results.at(point)
        return _job(point) | {
            "Ours, µs": microseconds(ours, "{:,.0f}", "wall_ms"),
            "Of which host": microseconds(ours, "{:,.0f}", "host_ms"),
            "PyTorch's host": shown("{:,.0f}", 1e3 * results.at(point, "torch")["host_ms"]),
            **{
                f"Over {LABELS[peer]}": over(
                    ours, through_autograd(results, point, peer, "wall_ms"), "wall_ms"
                )
                for peer in _PEERS
            },
        }

    return table(map(row, results.points))


def losses(results: Results) -> str:
    forms = {
        ("cross_entropy", "ours"): "Cross-entropy, the same upstream",
        ("cross_entropy", "ours:new_upstream"): "Cross-entropy, a new upstream on every call",
        ("jsd", "ours:per_row"): "`jsd(...).mean()`",
    }

    def row(title: str, ours: Record) -> Row:
        theirs, is_new = results.at(ours.point, "quack"), ours.contender != "ours"
        return {
            "Loss and gradient": title,
            "Shape": _job(ours.point)["Shape"],
            "Ours, ms": time(ours) * is_new,
            "Over QuACK's autograd": over(ours, theirs),
            "The same in an eager loop": over(ours, theirs, "wall_ms") * is_new,
        }

    return table(
        row(title, results.at(job.name, form))
        for (op, form), title in forms.items()
        for job in LARGE_JOBS
        if job.op == op and job.name in results.points
    )


def ops_plot(results: Results) -> Plot:
    jobs = [job for job in LARGE_JOBS if job.name in results.points]
    series = {"ours": [100 * results.at(job.name).share for job in jobs]}
    series |= {peer: [100 * best(results, job.name, peer).share for job in jobs] for peer in _PEERS}
    panel = Panel("All but softmax and GroupNorm include their gradients", list(map(_tick, jobs)), series)
    title = f"Training ops in bfloat16, on {results.card}"
    return Plot(title, "Share of the bandwidth ceiling, %", 100, [panel], "{:.0f}")


def eager_plot(results: Results) -> Plot:
    def over_torch(point: str, library: str) -> float:
        form = (
            results.at(point) if library == "ours" else through_autograd(results, point, library, "wall_ms")
        )
        return results.at(point, "torch")["wall_ms"] / form["wall_ms"]

    ops = ("cross_entropy", "rms_norm", "layer_norm", "softmax_autograd")
    panels = []
    for title, is_large in (("The GPU sets the pace", True), ("The host sets the pace", False)):
        jobs = [job for job in JOBS if job.op in ops and (job in LARGE_JOBS) == is_large]
        if jobs := [job for job in jobs if job.name in results.points]:
            series = {each: [over_torch(job.name, each) for job in jobs] for each in ("ours", *_PEERS[1:])}
            panels.append(Panel(title, list(map(_tick, jobs)), series))
    title = f"Forward and backward in an eager loop, in bfloat16, on {results.card}"
    return Plot(title, "Speed over eager PyTorch", 1, panels, "{:.1f}×")


def _head_row(results: Results, heading: str, title: str, library: str, *variants: str) -> Row:
    """At each shape, the library's quickest among these variants, or among all."""
    row = {heading: title}
    for point, records in results.points.items():
        own = [each for name, each in records.items() if library_of(name) == library]
        own = [each for each in own if not variants or variant_of(each.contender) in variants]
        timed = sorted([each for each in own if each.is_timed], key=lambda each: each["ms"] / each["ours_ms"])
        if found := timed or own:
            record = found[0]
            ratio = cell(RATIO, record["ms"] / record["ours_ms"], record)
            text = time(record, "{:.1f} ms") if record.contender == "ours" else ratio
            row[shape(point)] = text + shown(", {:.1f} GiB", record["peak_bytes"] / _GIB)
    return row


def head(results: Results) -> str:
    lines = {
        **{LABELS[library]: (library, "") for library in ("ours", "compile", "torch")},
        "Liger, defaults": ("liger", ""),
        "Liger's quickest in 4 chunks": ("liger", "chunks_4", "chunks_4_float32_sums", "cute_chunks_4"),
        "Liger's quickest": ("liger",),
        LABELS["cce"]: ("cce",),
    }
    return table(
        _head_row(results, "Time over ours, and peak memory", title, *line) for title, line in lines.items()
    )


def head_chunks(results: Results) -> str:
    return table(_head_row(results, "Chunks", str(n), "ours", f"chunks_{n}") for n in (1, 2, 3, 4, 8, 16))


def step(results: Results) -> str:
    labels = LABELS | {"torch": "Stock", "liger:large_chunks": "Liger, large chunks"}

    def row(record: Record) -> Row:
        (model, tokens), stock = record.point.split("/"), results.at(record.point, "torch")
        return {
            "Shape": model,
            "Tokens": shape(tokens),
            "Contender": labels[record.contender],
            "ms": time(record, "{:.1f}"),
            "Over stock": shown(RATIO, speed(record, stock)),
            "Peak GiB": shown("{:.1f}", record["peak_bytes"] / _GIB),
            "Of stock's": shown(SHARE, record["peak_bytes"] / (stock["peak_bytes"] or 1)),
            "Loss error": f"{error:.1e}" if (error := record.errors.get("loss")) else "",
        }

    return table(map(row, results.records))
