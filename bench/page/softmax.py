"""Softmax from narrow rows to enormous ones."""

from bench.harness.markdown import table
from bench.model.points import SOFTMAX_GIBIBYTE, SOFTMAX_HUGE, Point
from bench.page.figures import SHARE, shape, span
from bench.page.saved import Saved


def widths(saved: Saved) -> str:
    def row(title: str, points: list[Point]) -> list[str]:
        timed = [saved.model.softmax[point] for point in points if point in saved.model.softmax]
        peer = [1e3 * seconds["torch.compile"] for seconds in timed if "torch.compile" in seconds]
        return [
            title,
            span(SHARE, (seconds["ceiling"] / seconds["ours"] for seconds in timed)),
            span("{:.3f}", (1e3 * seconds["ours"] for seconds in timed)),
            span("{:.3f}", peer) if peer else "",
        ]

    narrowest, widest = SOFTMAX_GIBIBYTE[0].width, SOFTMAX_GIBIBYTE[-1].width
    rows = [
        row(f"1 GiB, at each power of two from width {narrowest:,} to {widest:,}", SOFTMAX_GIBIBYTE),
        *(row(shape((point.rows, point.width)), [point]) for point in SOFTMAX_HUGE),
    ]
    return table(["Shape", "Share of the ceiling", "Ours, ms", "torch.compile, ms"], rows)
