"""The chooser, the published model and the model of column sums, beside their sweeps."""

import functools
import math
import statistics
from collections.abc import Callable

import numpy as np

from bench.harness.results import Results
from bench.harness.schedules import FIELDS, spelled
from bench.model import column_sums, points
from bench.model.points import NEAR, REFERENCE, Case, Point, swept_seconds, target_for
from bench.ops.jobs import Job
from bench.report.tables import Row, paragraphs, table
from credit_numba import Schedule, rowwise
from credit_numba.cost import published
from credit_numba.rowwise.explain.crossover import PAPER_CLUSTERS, counts_of, paper_screen
from credit_numba.rowwise.function import row_function
from credit_numba.rowwise.staging.program import Program

_WORST_SHOWN = 10
_BANDS = {"under 5 µs": (0, 5e-6), "5 to 50 µs": (5e-6, 50e-6), "over 50 µs": (50e-6, 1), "all": (0, 1)}
# The paper's negative controls that the sweep does not time.
_UNTIMED = {
    "scan": lambda x: np.cumsum(x),
    "selection": lambda x: np.sort(x),
    "stencil": lambda x: x[1:] - x[:-1],
}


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
    """Its verdicts on our kernels, beside what the sweep measured."""
    inputs = results.at("fit/controls").figures
    swept = [point for point in points.PAPER + points.CONTROLS if swept_seconds(results, "fit", point)]
    controlled = [point for point in swept if str(point) in inputs.get("seconds", {})]

    def best(point: Point, accept: Callable[[Schedule], bool]) -> float:
        seconds = swept_seconds(results, "fit", point)
        return min(time for schedule, time in seconds.items() if schedule.split == 1 and accept(schedule))

    def crossover(function: str) -> Row:
        rates, predicted, paid = published.Rates(**inputs["rates"]), {}, {}
        for point in [point for point in controlled if point.function == function]:
            # As in the paper, one block that rereads competes with a cluster that has two barriers.
            one_block = best(point, lambda each: each.cluster == 1 and each.keep == "reread")
            cluster = best(point, lambda each: each.exchange == "barrier" and each.cluster in PAPER_CLUSTERS)
            overheads = {int(size): seconds for size, seconds in inputs["seconds"][str(point)].items()}
            rows, width, counts = point.rows, point.width, counts_of(point.plan(REFERENCE).program)
            predicted[width] = published.predict(one_block, rows, width, counts, rates, overheads)
            paid[width] = cluster < one_block
        right = sum(predicted[width].pays == paid[width] for width in paid)
        return {
            "Crossover width": function,
            "Predicted": str(published.crossover(predicted)),
            "Measured": str(min((width for width in paid if paid[width]), default=None)),
            "Widths where it is right": f"{right} of {len(paid)}",
        }

    def control(point: Point) -> Row:
        gain = best(point, lambda each: each.cluster == 1) / best(point, lambda each: each.cluster != 1)
        program = point.plan(REFERENCE).program
        return screened(str(point), program) | {"Best cluster over best block": f"{gain:.3f}×"}

    def untimed(name: str) -> Row:
        function = row_function(rowwise(_UNTIMED[name]))
        arguments = function.take((np.ones((2, 4096), np.float32),), {})
        return screened(name, function.compilation(arguments).program)

    def screened(name: str, program: Program) -> Row:
        return {"Negative control": name, "The model's screen": paper_screen(program) or "not screened out"}

    controls = [control(point) for point in swept if point in points.CONTROLS]
    controls += [untimed(name) for name in _UNTIMED if controls]
    crossovers = map(crossover, dict.fromkeys(point.function for point in controlled))
    return paragraphs(table(crossovers, "The narrowest width measured is 4,096."), table(controls))


def traffic(results: Results) -> str:
    def row(point: Point, nbytes: dict[str, float]) -> Row:
        counts = counts_of(point.plan(REFERENCE).program)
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
    def row(job: Job, times: dict[Schedule, float]) -> Row:
        chosen, best = times.get(column_sums.plan_of(job).schedule, math.inf), min(times.values())
        return {
            "Backward pass": job.name,
            "Part": "fitted" if job in column_sums.FIT else "held out",
            "Schedules timed": str(len(times)),
            "Chosen, µs": f"{1e6 * chosen:,.1f}",
            "Best, µs": f"{1e6 * best:,.1f}",
            "Loss": f"{chosen / best - 1:.1%}",
        }

    jobs = column_sums.FIT + column_sums.HELD_OUT
    return table(row(job, times) for job in jobs if (times := column_sums.seconds_at(results, job)))
