"""The CREDIT paper's six workloads."""

from bench.harness.markdown import table
from bench.page.figures import MISSING, RATIO, SHARE, shown, span
from bench.page.saved import Saved
from bench.rows.points import BASELINES, HEADLINE_WIDTH, MAIN_POINTS, MISALIGNED_WIDTHS, VERY_WIDE, points_at
from bench.rows.summary import summarise

_WIDEST_IN_ONE_BLOCK = 16384
_PAPER = {"wins_over_baselines": "9 of 30", "mean_over_baselines": "1.318×"}


def summary(saved: Saved) -> str:
    results = saved.rows
    figures = summarise(results)

    def row(key: str, title: str, template: str) -> list[str]:
        figure = figures[key]
        measured, planned = len(figure.measured), len(figure.samples)
        text = shown(template, figure.value)
        if text != MISSING and measured < planned:
            text += f" ({measured} of {planned} points measured)"
        return [title, text, _PAPER.get(key, "")]

    wins = f"{{:.0f}} of {len(MAIN_POINTS)}"
    narrow = [point for point in MAIN_POINTS if point.width <= _WIDEST_IN_ONE_BLOCK]
    very_wide = [results.share(point, "ours") for point in points_at(VERY_WIDE)]
    rows = [
        row("least_share", f"Least share of the ceiling ({results.ceiling.gb_per_s:,.0f} GB/s)", SHARE),
        row("least_over_peers", "Least speed over the better of torch.compile and tuned Triton", "{:.3f}×"),
        row("wins_over_peers", "Points faster than both of those", wins),
        row("wins_over_baselines", "Points faster than those and the best one-block schedule", wins),
        [
            f"Speed over the best of those three, up to width {_WIDEST_IN_ONE_BLOCK:,}",
            span(RATIO, (results.speedup(point, BASELINES) for point in narrow)),
            "",
        ],
        row("mean_over_baselines", f"The same, as a geometric mean at {HEADLINE_WIDTH:,}", RATIO),
        row("mean_over_compile", "That mean over torch.compile alone", RATIO),
        row("mean_over_barriers", "That mean over the paper's two-barrier protocol in our kernels", RATIO),
        *(
            row(f"share_at_{width}", f"Least share at {width:,}, where rows start misaligned", SHARE)
            for width in MISALIGNED_WIDTHS
        ),
        row("bfloat16", f"Least share in bfloat16 at {HEADLINE_WIDTH:,}", SHARE),
        row("very_wide", f"Geometric mean share at {VERY_WIDE:,}", SHARE),
        [f"Least share at {VERY_WIDE:,}", shown(SHARE, min(filter(None, very_wide), default=None)), ""],
        row("first_call", "Slowest first call, which compiles", "{:.2f} s"),
        row("scratch", "Most device memory beyond the outputs", "{:.0f} bytes a row"),
    ]
    return table(["With the default schedule", "Measured", "The paper"], rows)
