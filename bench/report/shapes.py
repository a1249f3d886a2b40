"""Row functions on any axis, layout and shape."""

from bench.harness.results import Results
from bench.report.tables import (
    SHARE,
    Row,
    geometric_mean,
    over,
    paragraphs,
    shape,
    shown,
    speed,
    table,
    time,
)
from bench.shapes.points import RANDOM

_WORST_SHOWN = 5


def _row(results: Results, point: str) -> Row:
    (_, function, dtype, size, axis, layout), ours = point.split("/"), results.at(point)
    return {
        "Function": function,
        "Array": f"{dtype}, {shape(size)}" + f", {layout}" * (layout != "C"),
        "Axis": axis.removeprefix("axis_"),
        "Ours, ms": time(ours),
        "Share of the ceiling": shown(SHARE, ours.share),
        "Over torch.compile": over(ours, results.at(point, "compile")),
    }


def corners(results: Results) -> str:
    return table(_row(results, point) for point in results.under("corner"))


def drawn(results: Results) -> str:
    speeds = {
        point: speed(results.at(point), results.at(point, "compile")) for point in results.under("random")
    }
    timed = sorted((point for point in speeds if speeds[point] > 0), key=speeds.__getitem__)
    others = [point for point in speeds if point not in timed]
    mean, losses = geometric_mean(speeds.values()), sum(speeds[point] < 1 for point in timed)
    text = (
        f"Over {len(timed)} of the {len(RANDOM)} random points, the geometric mean of our speed over "
        f"torch.compile is {mean:.2f}×, and {losses} are losses. These are the worst, after any that failed:"
    )
    return paragraphs(
        text * bool(timed), table(_row(results, point) for point in others + timed[:_WORST_SHOWN])
    )
