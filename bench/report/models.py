"""The chooser, the published model and the model of column sums, beside their sweeps."""

import functools
import statistics

from bench.harness.results import Results
from bench.harness.schedules import FIELDS, parsed, spelled
from bench.model import column_sums, paper, points
from bench.model.points import NEAR, Case, Point, swept_seconds
from bench.report.tables import Row, paragraphs, table
from credit_numba import Schedule
from credit_numba.cost import persistent, published

_WORST_SHOWN = 10
_BANDS = {"under 5 µs": (0, 5e-6), "5 to 50 µs": (5e-6, 50e-6), "over 50 µs": (50e-6, 1), "all": (0, 1)}


@functools.cache
def _choices(point: Point) -> tuple[Schedule, Schedule]:
    """A call's, and the first in the ranking."""
    plan = point.plan(points.REFERENCE)
    return plan.schedule, plan.ranking().legal[0].schedule()


def chooser(results: Results) -> str:
    """A schedule that was wrong counts as infinitely slow. Points whose choice was not swept are left out."""
    sweeps = {point: own for point in points.HELD_OUT if (own := swept_seconds(results, "held-out", point))}
    records = {point: results.at(Case("held-out", point).name) for point in sweeps}
    unswept = [point for point in sweeps if not {*_choices(point)} <= {*map(parsed, records[point].sweep)}]
    sweeps = {point: own for point, own in sweeps.items() if point not in unswept}
    best = {point: min(own.values()) for point, own in sweeps.items()}
    first = {point: own.get(parsed(records[point].config), float("inf")) for point, own in sweeps.items()}
    taken = {point: own.get(_choices(point)[0], float("inf")) for point, own in sweeps.items()}

    def band(title: str, among: list[Point]) -> Row:
        losses = [(first[point] / best[point] - 1, first[point] - best[point]) for point in among]
        return {
            "Best time": title,
            "Held-out points": str(len(among)),
            f"First choices within {NEAR:.0%}": str(sum(share <= NEAR for share, _ in losses)),
            "Within that or 1 µs": str(sum(share <= NEAR or gap <= 1e-6 for share, gap in losses)),
            "Over both 15% and 3 µs": str(sum(share > 0.15 and gap > 3e-6 for share, gap in losses)),
            "Mean loss": f"{statistics.mean(share for share, _ in losses):.1%}",
            "Worst": f"{max(losses)[0]:.1%}",
            "Mean loss of a call's choice": f"{statistics.mean(taken[p] / best[p] - 1 for p in among):.1%}",
            "Its worst, µs": f"{1e6 * max(taken[point] - best[point] for point in among):.1f}",
        }

    def miss(point: Point) -> Row:
        return {
            "Worst points": str(point),
            "Slower by": f"{first[point] / best[point] - 1:.1%}",
            "Best, µs": f"{1e6 * best[point]:.2f}",
            "Chosen": records[point].config,
            "Best": spelled(min(sweeps[point], key=sweeps[point].__getitem__)),
        }

    if not sweeps:
        return ""
    bands = {title: [p for p in sweeps if low <= best[p] < high] for title, (low, high) in _BANDS.items()}
    swept = [ms for record in results.records for ms in record.sweep.values()]
    note = (
        f"Of {len(swept):,} schedules, {sum(isinstance(ms, str) for ms in swept)} gave a wrong answer. "
        f"The slowest choice took {max(record['choosing_ms'] for record in records.values()):.1f} ms."
    )
    if unswept:
        note += f" {len(unswept)} more points are left out, since the sweep did not time today's choice."
    return paragraphs(
        table((band(title, among) for title, among in bands.items() if among), note),
        table(
            map(miss, sorted(sweeps, key=lambda p: best[p] / first[p])[:_WORST_SHOWN]),
            f"A schedule is its {FIELDS}.",
        ),
    )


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
            times, predict = column_sums.predictor(results, job)
            chosen = times[predict(persistent.fitted()).argmin()]
            rows.append(
                {
                    "Backward pass": job.name,
                    "Part": part,
                    "Schedules timed": str(len(times)),
                    "Chosen, µs": f"{1e6 * chosen:,.1f}",
                    "Best, µs": f"{1e6 * times.min():,.1f}",
                    "Loss": f"{chosen / times.min() - 1:.1%}",
                }
            )
    return table(rows)
