"""The training ops, the linear head, and a whole step."""

from fnmatch import fnmatchcase

from bench.harness.results import Results
from bench.ops.jobs import LARGE_JOBS
from bench.report.plots import Panel, Plot
from bench.report.tables import LABELS, At, Figure, Row, combined, points, shape, table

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
LARGE = {job.name: job for job in LARGE_JOBS}


def _job(at: At) -> Row:
    return {"Job": _TITLES[at.parts[0]], "Shape": shape(at.parts[1])}


def _tick(at: At) -> str:
    title, lengths = _TITLES[at.parts[0]].partition(" and")[0], shape(at.parts[1]).split(" × ")
    half = len(lengths) // 2
    return f"{title}\n{' × '.join(lengths[:half])}\n× {' × '.join(lengths[half:])}"


def _through_autograd(results: Results) -> list[At]:
    """By the wall clock, without the forms that return their gradients themselves."""
    for at in (found := points(results, figure="wall_ms")):
        at.records = {n: r for n, r in at.records.items() if "with_grad" not in n and "no_autograd" not in n}
    return found


def ops(results: Results) -> str:
    def row(at: At) -> Row:
        return {
            "Ours, ms": f"{at():.3f}",
            "Share of the ceiling": f"{at.share():.0%}",
            **at.over_each(*_PEERS),
        }

    ours = [each for each in results.records if each.point in LARGE and each.contender.startswith("ours")]
    excess = combined(max, (each["peak_bytes"] / LARGE[each.point].least_memory - 1 for each in ours))
    note = (
        f"Our peak memory in the large jobs is at most {excess:.1%} above the inputs, outputs and gradients."
    )
    return table((_job(at) | row(at) for at in points(results)), note * (excess > -1))


def eager(results: Results) -> str:
    def row(at: At) -> Row:
        return _job(at) | {
            "Ours, µs": f"{at.microseconds():,.0f}",
            "Of which host": f"{at.microseconds('ours', 'host_ms'):,.0f}",
            "PyTorch's host": f"{at.microseconds('torch', 'host_ms').of():,.0f}",
            **at.over_each(*_PEERS),
        }

    return table(map(row, _through_autograd(results)))


def losses(results: Results) -> str:
    def rows(op: str, form: str, title: str) -> list[Row]:
        is_new = form != "ours"  # the other tables have the rest of its figures
        return [
            {
                "Loss and gradient": title,
                "Shape": shape(at.parts[1]),
                "Ours, ms": f"{at(form):.3f}" * is_new,
                "Over QuACK's autograd": f"{at.over('quack', by=form):.2f×}",
                "The same in an eager loop": f"{At(results, at.name, 'wall_ms').over('quack', by=form):.2f×}"
                * is_new,
            }
            for at in points(results, f"{op}/*")
            if at.name in LARGE
        ]

    return table(
        rows("cross_entropy", "ours", "Cross-entropy, the same upstream")
        + rows("cross_entropy", "ours:new_upstream", "Cross-entropy, a new upstream on every call")
        + rows("jsd", "ours:per_row", "`jsd(...).mean()`")
    )


def ops_plot(results: Results) -> Plot:
    jobs = [at for at in points(results) if at.name in LARGE]
    series = {
        each: [100 * at.share(each + "*" * (each != "ours")) for at in jobs] for each in ("ours", *_PEERS)
    }
    panel = Panel("All but softmax and GroupNorm include their gradients", list(map(_tick, jobs)), series)
    title = f"Training ops in bfloat16, on {results.card}"
    return Plot(title, "Share of the bandwidth ceiling, %", 100, [panel], "{:.0f}")


def eager_plot(results: Results) -> Plot:
    trained = [at for at in _through_autograd(results) if at.parts[0] not in ("softmax", "jsd", "group_norm")]
    patterns, panels = {"ours": "ours"} | {peer: f"{peer}*" for peer in _PEERS[1:]}, []
    for title, is_large in (("The GPU sets the pace", True), ("The host sets the pace", False)):
        if jobs := [at for at in trained if (at.name in LARGE) == is_large]:
            series = {each: [at.over("torch", by=by) for at in jobs] for each, by in patterns.items()}
            panels.append(Panel(title, list(map(_tick, jobs)), series))
    title = f"Forward and backward in an eager loop, in bfloat16, on {results.card}"
    return Plot(title, "Speed over eager PyTorch", 1, panels, "{:.1f}×")


def _head_cells(results: Results, pattern: str) -> Row:
    """At each shape, the quickest beside our time in its own process."""
    cells = {}
    for at in points(results):
        found = [each for name, each in at.records.items() if fnmatchcase(name, pattern)]
        if found := sorted([r for r in found if r.is_timed], key=lambda r: r["ms"] / r["ours_ms"]) or found:
            ms, peak = at(found[0].contender), Figure(found[0]["peak_bytes"] / 2**30)
            time = f"{ms:.1f ms}" if pattern == "ours" else f"{ms / found[0]['ours_ms']:.2f×}"
            cells[shape(at.name)] = f"{time}, {peak:.1f GiB}".removesuffix(", ")
    return cells


def head(results: Results) -> str:
    titles = {each: LABELS[each] for each in ("ours", "compile", "torch")} | {"liger": "Liger, defaults"}
    titles |= {
        "liger*chunks_4*": "Liger's quickest in 4 chunks",
        "liger*": "Liger's quickest",
        "cce": LABELS["cce"],
    }
    return table({"Time over ours, and peak memory": t} | _head_cells(results, p) for p, t in titles.items())


def head_chunks(results: Results) -> str:
    return table({"Chunks": str(n)} | _head_cells(results, f"ours:chunks_{n}") for n in (1, 2, 3, 4, 8, 16))


def step(results: Results) -> str:
    labels = LABELS | {"torch": "Stock", "liger:large_chunks": "Liger, large chunks"}
    return table(
        {
            "Shape": at.parts[0],
            "Tokens": shape(at.parts[1]),
            "Contender": labels[name],
            "ms": f"{at(name):.1f}",
            "Over stock": f"{at.over('torch', by=name):.2f×}",
            "Peak GiB": f"{at(name, 'peak_bytes') / 2**30:.1f}",
            "Of stock's": f"{at(name, 'peak_bytes') / at('torch', 'peak_bytes'):.0%}",
            "Loss error": f"{error:.1e}" if (error := record.errors.get("loss")) else "",
        }
        for at in points(results)
        for name, record in at.records.items()
    )
