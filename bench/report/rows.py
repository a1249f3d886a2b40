"""The CREDIT paper's six workloads, and softmax at every width."""

import math
from collections.abc import Callable, Sequence

from bench.harness.results import Results
from bench.model.points import SOFTMAX_GIBIBYTE, SOFTMAX_HUGE, Case
from bench.report.plots import Panel, Plot
from bench.report.tables import (
    RATIO,
    Row,
    best,
    geometric_mean,
    known,
    least,
    most,
    shown,
    span,
    speed,
    table,
)
from bench.rows.points import (
    HEADLINE_WIDTH,
    MAIN_POINTS,
    MAIN_WIDTHS,
    MISALIGNED_WIDTHS,
    VERY_WIDE,
    WORKLOADS,
    FirstCall,
    Point,
    points_at,
)

_PEERS = ("compile", "triton")
_BASELINES = (*_PEERS, "one_block")  # the paper's comparison: everything that uses no cluster
_WIDEST_IN_ONE_BLOCK = 16384
_SHARE = "{:.1%}"


def shares(results: Results, points: Sequence[Point]) -> list[float]:
    return [results.at(point.name).share for point in points]


def speeds(results: Results, points: Sequence[Point], *rivals: str) -> list[float]:
    """Over the best rival. NaN where one failed or was not run, since it might have won."""

    def at(point: str) -> float:
        records = results.points.get(point, {})
        is_whole = all(rival in records and not records[rival].failure for rival in rivals)
        return speed(results.at(point), best(results, point, *rivals)) if is_whole else math.nan

    return [at(point.name) for point in points]


def summary(results: Results) -> str:
    def row(
        title: str, template: str, combine: Callable[..., float], values: list[float], paper: str = ""
    ) -> Row:
        count = len(known(values))
        text = shown(template, combine(values)) if count else ""
        text += f" ({count} of {len(values)} points measured)" * (count < len(values))
        return {"With the default schedule": title, "Measured": text.strip(), "The paper": paper}

    def won(title: str, rivals: Sequence[str], paper: str = "") -> Row:
        values = speeds(results, MAIN_POINTS, *rivals)
        return row(title, f"{{}} of {len(values)}", lambda _: sum(each > 1 for each in values), values, paper)

    def mean(title: str, rivals: Sequence[str], paper: str = "") -> Row:
        return row(title, RATIO, geometric_mean, speeds(results, points_at(HEADLINE_WIDTH), *rivals), paper)

    def least_share(where: str, points: list[Point]) -> Row:
        return row(f"Least share {where}", _SHARE, least, shares(results, points))

    narrow = speeds(
        results, [each for each in MAIN_POINTS if each.width <= _WIDEST_IN_ONE_BLOCK], *_BASELINES
    )
    first = {name: results.at(FirstCall(name).name) for name in WORKLOADS}
    scratch = [first[name]["allocator_extra_bytes"] / each.rows for name, each in WORKLOADS.items()]
    over_peers = speeds(results, MAIN_POINTS, *_PEERS)
    return table(
        [
            least_share("of the ceiling", MAIN_POINTS),
            row(
                "Least speed over the better of torch.compile and tuned Triton", "{:.3f}×", least, over_peers
            ),
            won("Points faster than both of those", _PEERS),
            won("Points faster than those and the best one-block schedule", _BASELINES, "9 of 30"),
            row(
                f"Speed over the best of those three, up to width {_WIDEST_IN_ONE_BLOCK:,}",
                span(RATIO, narrow),
                least,
                narrow,
            ),
            mean(f"The same, as a geometric mean at {HEADLINE_WIDTH:,}", _BASELINES, "1.318×"),
            mean("That mean over torch.compile alone", ["compile"]),
            mean("That mean over the paper's two-barrier protocol in our kernels", ["two_barrier"]),
            *(least_share(f"at {n:,}, where rows start misaligned", points_at(n)) for n in MISALIGNED_WIDTHS),
            least_share(f"in bfloat16 at {HEADLINE_WIDTH:,}", points_at(HEADLINE_WIDTH, dtype="bfloat16")),
            least_share(f"at {VERY_WIDE:,}", points_at(VERY_WIDE)),
            row(
                "The geometric mean share there",
                _SHARE,
                geometric_mean,
                shares(results, points_at(VERY_WIDE)),
            ),
            row(
                "Slowest first call, which compiles",
                "{:.2f} s",
                most,
                [each["ms"] / 1e3 for each in first.values()],
            ),
            row("Most device memory beyond the outputs", "{:.0f} bytes a row", most, scratch),
        ]
    )


def rows_plot(results: Results) -> Plot:
    def panel(workload: str) -> Panel:
        series = {
            each: [100 * results.at(Point(workload, width).name, each).share for width in MAIN_WIDTHS]
            for each in ("ours", "one_block", "two_barrier", *_PEERS)
        }
        return Panel(workload, [f"{width:,}" for width in MAIN_WIDTHS], series)

    title = f"The six workloads by row width, in float32, on {results.card}"
    return Plot(title, "Share of the bandwidth ceiling, %", 100, list(map(panel, WORKLOADS)))


def softmax(results: Results) -> str:
    narrowest, widest = SOFTMAX_GIBIBYTE[0].width, SOFTMAX_GIBIBYTE[-1].width
    groups = {f"1 GiB, at each power of two from width {narrowest:,} to {widest:,}": SOFTMAX_GIBIBYTE}
    groups |= {f"{point.rows:,} × {point.width:,}": [point] for point in SOFTMAX_HUGE}
    named = {title: [Case("softmax", point).name for point in points] for title, points in groups.items()}
    return table(
        {
            "Shape": title,
            "Share of the ceiling": span(_SHARE, (results.at(name).share for name in names)),
            "Ours, ms": span("{:.3f}", (results.at(name)["ms"] for name in names)),
            "torch.compile, ms": span("{:.3f}", (results.at(name, "compile")["ms"] for name in names)),
        }
        for title, names in named.items()
        if results.points.keys() & names
    )
