"""The CREDIT paper's six workloads, and softmax at every width."""

import math

from bench.harness.results import Results
from bench.model.points import SOFTMAX_GIBIBYTE, SOFTMAX_HUGE, Case
from bench.report.plots import Panel, Plot
from bench.report.tables import At, Figure, Row, combined, geometric_mean, span, table
from bench.rows.points import MAIN_POINTS, MAIN_WIDTHS, WORKLOADS, FirstCall, Point, points_at

_PEERS = ("compile", "triton")
_BASELINES = (*_PEERS, "one_block")  # the paper's comparison: everything that uses no cluster


def shares(results: Results, points: list[Point]) -> list[Figure]:
    return [At(results, point.name).share() for point in points]


def summary(results: Results) -> str:
    def speeds(points: list[Point], *rivals: str) -> list[Figure]:
        """NaN where a rival failed or was not run, since it might have won."""
        return [
            at.over(*rivals)
            if all(r in at.records and not at.records[r].failure for r in rivals)
            else Figure("nan")
            for at in (At(results, point.name) for point in points)
        ]

    def add(title: str, values: list[Figure], how: str, spec: str, paper: str = "") -> None:
        texts = {
            "least": format(combined(min, values), spec),
            "most": format(combined(max, values), spec),
            "mean": how == "mean" and format(geometric_mean(values), spec),
            "wins": f"{sum(value > 1 for value in values)} of {len(values)}",
            "span": span(spec, values),
        }
        count = sum(not math.isnan(value) for value in values)
        text = f"{texts[how]} " + f"({count} of {len(values)} points measured)" * (count < len(values))
        rows.append({"With the default schedule": title, "Measured": text.strip(), "The paper": paper})

    rows: list[Row] = []
    peers, baselines = speeds(MAIN_POINTS, *_PEERS), speeds(MAIN_POINTS, *_BASELINES)
    narrow, wide = speeds(points_at(4096, 8192, 16384), *_BASELINES), points_at(65536)
    add("Least share of the ceiling", shares(results, MAIN_POINTS), "least", ".1%")
    add("Least speed over the better of torch.compile and tuned Triton", peers, "least", ".3f×")
    add("Points faster than both of those", peers, "wins", ".0f")
    add("Points faster than those and the best one-block schedule", baselines, "wins", ".0f", "9 of 30")
    add("Speed over the best of those three, up to width 16,384", narrow, "span", ".2f×")
    add("The same at 65,536, as a geometric mean", speeds(wide, *_BASELINES), "mean", ".2f×", "1.318×")
    add("That mean over torch.compile alone", speeds(wide, "compile"), "mean", ".2f×")
    two_barrier = speeds(wide, "two_barrier")
    add("That mean over the paper's two-barrier protocol in our kernels", two_barrier, "mean", ".2f×")
    others = {
        "at 50,257, where rows start misaligned": points_at(50257),
        "at 65,537, where rows start misaligned": points_at(65537),
        "in bfloat16 at 65,536": points_at(65536, dtype="bfloat16"),
        "at 262,144": (widest := points_at(262144)),
    }
    for where, points in others.items():
        add(f"Least share {where}", shares(results, points), "least", ".1%")
    add("The geometric mean share there", shares(results, widest), "mean", ".1%")
    first = {At(results, FirstCall(name).name): workload.rows for name, workload in WORKLOADS.items()}
    add("Slowest first call, which compiles", [at() / 1e3 for at in first], "most", ".2f s")
    scratch = [at("ours", "allocator_extra_bytes") / count for at, count in first.items()]
    add("Most device memory beyond the outputs", scratch, "most", ".0f bytes a row")
    return table(rows)


def rows_plot(results: Results) -> Plot:
    def panel(workload: str) -> Panel:
        widths = [At(results, Point(workload, width).name) for width in MAIN_WIDTHS]
        series = {
            n: [100 * at.share(n) for at in widths] for n in ("ours", "one_block", "two_barrier", *_PEERS)
        }
        return Panel(workload, [f"{width:,}" for width in MAIN_WIDTHS], series)

    title = f"The six workloads by row width, in float32, on {results.card}"
    return Plot(title, "Share of the bandwidth ceiling, %", 100, list(map(panel, WORKLOADS)))


def softmax(results: Results) -> str:
    groups = {"1 GiB, at each power of two from width 128 to 262,144": SOFTMAX_GIBIBYTE}
    groups |= {f"{point.rows:,} × {point.width:,}": [point] for point in SOFTMAX_HUGE}
    found = {title: [At(results, Case("softmax", p).name) for p in group] for title, group in groups.items()}
    return table(
        {
            "Shape": title,
            "Share of the ceiling": span(".1%", [at.share() for at in group]),
            "Ours, ms": span(".3f", [at() for at in group]),
            "torch.compile, ms": span(".3f", [at("compile") for at in group]),
        }
        for title, group in found.items()
        if any(at.records for at in group)
    )
