"""The headline figures, and whether each meets its target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from bench.rows.points import (
    BASELINES,
    CONTENDERS,
    HEADLINE_WIDTH,
    MAIN_POINTS,
    MISALIGNED_WIDTHS,
    PEERS,
    VERY_WIDE,
    WORKLOADS,
    Point,
    points_at,
)
from bench.rows.results import Results

OTHERS = tuple(name for name in CONTENDERS if name != "ours")
# Room for a few statistics per row, and far less than any row.
SCRATCH_BYTES_PER_ROW = 64

SHARE, RATIO, COUNT = "{:.1%}", "{:.3f}x", "{:.0f}"
Combine = Callable[[list[float]], float]


@dataclass(frozen=True)
class Figure:
    name: str
    samples: Sequence[float | None]
    combine: Combine
    template: str
    at_least: float | None = None
    at_most: float | None = None
    ours_failed: bool = False

    @property
    def measured(self) -> list[float]:
        return [sample for sample in self.samples if sample is not None]

    @property
    def value(self) -> float | None:
        return self.combine(self.measured) if self.measured else None

    @property
    def verdict(self) -> str:
        """A target passes only over all of its points, but one bad point fails a worst case."""
        if self.at_least is None and self.at_most is None:
            return ""
        if self.ours_failed:
            return "FAIL"
        if (value := self.value) is None:
            return "not measured"
        missed = (self.at_least is not None and value < self.at_least) or (
            self.at_most is not None and value > self.at_most
        )
        if len(self.measured) == len(self.samples):
            return "FAIL" if missed else "pass"
        return "FAIL" if missed and self.combine in (min, max) else "incomplete"


def _wins(speedups: list[float]) -> float:
    return sum(speedup > 1 for speedup in speedups)


def summarise(results: Results) -> dict[str, Figure]:
    def failed(points: list[Point]) -> bool:
        ours = [results.points.get(point, {}).get("ours") for point in points]
        return any(timing and timing.failure for timing in ours)

    def share(name: str, points: list[Point], combine: Combine, target: float) -> Figure:
        samples = [results.share(point, "ours") for point in points]
        return Figure(name, samples, combine, SHARE, target, ours_failed=failed(points))

    def ratio(
        name: str, points: list[Point], rivals: tuple[str, ...], combine: Combine, target: float | None = None
    ) -> Figure:
        samples = [results.speedup(point, rivals) for point in points]
        template = COUNT if combine is _wins else RATIO
        return Figure(name, samples, combine, template, target, ours_failed=failed(points))

    headline = points_at(HEADLINE_WIDTH)
    bfloat16 = points_at(HEADLINE_WIDTH, dtype="bfloat16")
    mean_over = f"Geometric mean at {HEADLINE_WIDTH:,} over"
    return {
        "least_share": share("Least share of the ceiling", MAIN_POINTS, min, 0.95),
        "least_over_peers": ratio("Least ratio to the best peer", MAIN_POINTS, PEERS, min, 0.98),
        "least_over_others": ratio("Least ratio to the best other column", MAIN_POINTS, OTHERS, min),
        "wins_over_peers": ratio("Points won against the peers", MAIN_POINTS, PEERS, _wins),
        "wins_over_baselines": ratio("Points won against the baselines", MAIN_POINTS, BASELINES, _wins),
        "mean_over_compile": ratio(
            f"{mean_over} torch.compile", headline, ("torch_compile",), geometric_mean, 1.7
        ),
        "mean_over_baselines": ratio(f"{mean_over} the best baseline", headline, BASELINES, geometric_mean),
        "mean_over_barriers": ratio(f"{mean_over} two barriers", headline, ("two_barrier",), geometric_mean),
        **{
            f"share_at_{width}": share(f"Least share at {width:,}", points_at(width), min, 0.85)
            for width in MISALIGNED_WIDTHS
        },
        "bfloat16": share(f"Least share in bfloat16 at {HEADLINE_WIDTH:,}", bfloat16, min, 0.85),
        "very_wide": share(
            f"Geometric mean share at {VERY_WIDE:,}", points_at(VERY_WIDE), geometric_mean, 0.85
        ),
        **_first_call_figures(results),
    }


def _first_call_figures(results: Results) -> dict[str, Figure]:
    calls = {name: call for name, call in results.first_calls.items() if not call.failure}
    failed = len(calls) < len(results.first_calls)
    seconds = [calls[name].seconds if name in calls else None for name in WORKLOADS]
    scratch = [
        calls[name].allocator_extra_bytes / workload.rows if name in calls else None
        for name, workload in WORKLOADS.items()
    ]
    return {
        "first_call": Figure("Slowest first call", seconds, max, "{:.2f} s", at_most=3, ours_failed=failed),
        "scratch": Figure(
            "Most memory beyond the outputs",
            scratch,
            max,
            "{:.0f} B/row",
            at_most=SCRATCH_BYTES_PER_ROW,
            ours_failed=failed,
        ),
    }
