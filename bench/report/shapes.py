"""Row functions on any axis, layout and shape."""

from bench.harness.results import Results
from bench.report.tables import At, Row, geometric_mean, paragraphs, points, shape, table

_WORST_SHOWN = 5


def _row(at: At) -> Row:
    _, function, dtype, size, axis, layout = at.parts
    array = f"{dtype}, {shape(size)}" + f", {layout}" * (layout != "C")
    figures = {
        "Ours, ms": f"{at():.3f}",
        "Share of the ceiling": f"{at.share():.0%}",
        "The same, tuned": f"{at.share('ours:tuned'):.0%}",
        **at.over_each("compile"),
    }
    return {"Function": function, "Array": array, "Axis": axis.removeprefix("axis_")} | figures


def corners(results: Results) -> str:
    return table(map(_row, points(results, "corner/*")))


def drawn(results: Results) -> str:
    speeds = {at: at.over("compile") for at in points(results, "random/*")}
    timed = sorted((at for at in speeds if speeds[at] > 0), key=speeds.__getitem__)
    text = (
        f"At {len(timed)} random points, the geometric mean over torch.compile is "
        f"{geometric_mean(speeds.values()):.2f×}, and {sum(speeds[at] < 1 for at in timed)} are losses. "
        "These are the worst, after any that have no ratio:"
    )
    shown = [at for at in speeds if at not in timed] + timed[:_WORST_SHOWN]
    return paragraphs(text * bool(timed), table(map(_row, shown)))
