"""The chooser, the published model and the model of column sums, beside their sweeps."""

import functools
import math
import statistics

from bench.harness.results import Results
from bench.harness.schedules import FIELDS, spelled
from bench.model import column_sums, paper, points
from bench.model.points import NEAR, Case, Point, swept_seconds, target_for
from bench.report.tables import Row, paragraphs, table
from credit_numba import Schedule
from credit_numba.cost import published

_WORST_SHOWN = 10
_BANDS = {"under 5 µs": (0, 5e-6), "5 to 50 µs": (5e-6, 50e-6), "over 50 µs": (50e-6, 1), "all": (0, 1)}


def chooser(results: Results) -> str:
    """A choice that was wrong, or was not timed, counts as infinitely slow."""
    sweeps = {point: own for point in points.HELD_OUT if (own := swept_seconds(results, "held-out", point))}
    if not sweeps:
        return ""
    choices = {point: _choices(point, str(results.card)) for point in sweeps}
    best = {point: min(own.values()) for point, own in sweeps.items()}

    def loss(point: Point, is_first: bool = False) -> tuple[float, float]:
        """As a share, and in seconds."""
        seconds = sweeps[point].get(choices[point][is_first], math.inf) - best[point]
        return seconds / best[point], seconds

    def band(title: str, among: list[Point]) -> Row:
        losses = list(map(loss, among))
        return {
            "Best time": title,
            "Held-out points": str(len(among)),
            f"Within {NEAR:.0%} or 1 µs": str(sum(points.is_near(*each) for each in losses)),
            "Over both 15% and 3 µs": str(sum(points.is_far(*each) for each in losses)),
            "Mean loss": f"{statistics.mean(share for share, _ in losses):.1%}",
            "Worst": f"{max(losses)[0]:.1%}",
            f"First in the ranking within {NEAR:.0%} or 1 µs": str(
                sum(points.is_near(*loss(point, is_first=True)) for point in among)
            ),
        }

    def miss(point: Point) -> Row:
        return {
            "Worst misses": str(point),
            "Slower by": f"{loss(point)[0]:.1%}",
            "Best, µs": f"{1e6 * best[point]:.2f}",
            "Chosen": spelled(choices[point][0]),
            "Best": spelled(min(sweeps[point], key=sweeps[point].__getitem__)),
        }

    bands = {title: [p for p in sweeps if low <= best[p] < high] for title, (low, high) in _BANDS.items()}
    swept = [ms for record in results.records for ms in record.sweep.values()]
    choosing_ms = [results.at(Case("held-out", point).name)["choosing_ms"] for point in sweeps]
    failed, usual_ms = sum(isinstance(ms, str) for ms in swept), statistics.median(choosing_ms)
    note = (
        f"Of {len(swept):,} schedules, {failed} failed or gave a wrong answer. "
        f"A ranking took {usual_ms:.1f} ms at the median, and {max(choosing_ms):.1f} at most."
    )
    misses = sorted((point for point in sweeps if not points.is_near(*loss(point))), key=loss, reverse=True)
    return paragraphs(
        table((band(title, among) for title, among in bands.items() if among), note),
        table(map(miss, misses[:_WORST_SHOWN]), f"A schedule is its {FIELDS}."),
    )


@functools.cache
def _choices(point: Point, card: str) -> tuple[Schedule, Schedule]:
    """A call's, and the first in the ranking."""
    plan = point.plan(target_for(card))
    return plan.schedule, plan.ranking().legal[0].schedule()


def published_model(results: Results) -> str:
    controlled = results.at("fit/controls").figures.get("seconds", {})
    swept = [point for point in points.PAPER + points.CONTROLS if swept_seconds(results, "fit", point)]
    verdicts = {point: paper.verdict(results, point) for point in swept if str(point) in controlled}

    def crossover(function: str) -> Row:
        widths = {point.width: each for point, each in verdicts.items() if point.function == function}
        right = sum(each.prediction.pays == each.paid for each in widths.values())
        return {
            "Crossover width": function,
            "Predicted": str(published.crossover({width: each.prediction for width, each in widths.items()})),
            "Measured": str(min((width for width, each in widths.items() if each.paid), default=None)),
            "Widths where it is right": f"{right} of {len(widths)}",
        }

    def control(point: Point) -> Row:
        one_block = paper.best_seconds(results, point, lambda each: each.cluster == 1)
        clustered = paper.best_seconds(results, point, lambda each: each.cluster != 1)
        return screened(str(point), published.screen(paper.counts_at(point))) | {
            "Best cluster over best block": f"{one_block / clustered:.3f}×"
        }

    def screened(name: str, reason: str | None) -> Row:
        return {"Negative control": name, "The model's screen": reason or "not screened out"}

    controls = [control(point) for point in swept if point in points.CONTROLS]
    controls += [screened(name, paper.screen(body)) for name, body in paper.UNTIMED.items() if controls]
    crossovers = map(crossover, dict.fromkeys(point.function for point in verdicts))
    return paragraphs(table(crossovers, "The narrowest width measured is 4,096."), table(controls))


def traffic(results: Results) -> str:
    def row(point: Point, nbytes: dict[str, float]) -> Row:
        counts = paper.counts_at(point)
        clustered, rereading = (
            nbytes[kind] / point.rows / point.width for kind in ("clustered", "rereading")
        )
        return {
            "Bytes an element to and from memory": point.function,
            "Clustered": f"{clustered:.2f} ({counts.total - counts.reread})",
            "Rereading": f"{rereading:.2f} ({counts.total})",
            "Saving": f"{1 - clustered / rereading:.1%} ({counts.reread / counts.total:.1%})",
        }

    measured = results.at("traffic").figures.get("bytes", {})
    rows = [row(point, measured[point.function]) for point in points.TRAFFIC if measured]
    return table(rows, "The width is 65,536. Static counts are in brackets.")


def sums(results: Results) -> str:
    rows = []
    for part, jobs in (("fitted", column_sums.FIT), ("held out", column_sums.HELD_OUT)):
        for job in [job for job in jobs if column_sums.seconds_at(results, job)]:
            times = column_sums.seconds_at(results, job)
            chosen, best = times.get(column_sums.plan_of(job).schedule, math.inf), min(times.values())
            rows.append(
                {
                    "Backward pass": job.name,
                    "Part": part,
                    "Schedules timed": str(len(times)),
                    "Chosen, µs": f"{1e6 * chosen:,.1f}",
                    "Best, µs": f"{1e6 * best:,.1f}",
                    "Loss": f"{chosen / best - 1:.1%}",
                }
            )
    return table(rows)
