"""Results as Markdown, with each target's verdict."""

import functools
import statistics
from collections.abc import Iterator

from bench.harness.markdown import document, table
from bench.model import paper, points
from bench.model.points import Point
from bench.model.results import Results
from credit_numba import Schedule
from credit_numba.cost import published

NEAR = 0.03
WORST_SHOWN = 10
# A figure's name, its value, its target, and whether it meets that.
Figure = tuple[str, str, str, bool | None]


def render(results: Results) -> str:
    sections = {
        "The published model, on our two-barrier kernels": _paper_table(results),
        "Crossover widths": _crossover_table(results),
        "Negative controls": _control_table(results),
        "The chooser's worst held-out points": _regret_table(results),
        "Softmax in float32, default schedule": _softmax_table(results),
        "Device-memory traffic at width 65,536, in bytes per element": _traffic_table(results),
        "Summary": table(
            ("figure", "value", "target", "verdict"),
            [
                (*figure[:3], {True: "pass", False: "FAIL", None: ""}[figure[3]])
                for figure in figures(results)
            ],
        ),
    }
    runs = [
        f"- {part}: {', '.join(f'{name} {value}' for name, value in environment.items())}."
        for part, environment in results.environments.items()
    ]
    return document("The cost models", "\n".join(runs), sections)


def _verdicts(results: Results) -> dict[Point, paper.Verdict]:
    return {point: paper.verdict(results, point) for point in points.PAPER if point in results.controls}


def _yes(truth: bool) -> str:
    return "yes" if truth else "no"


def _paper_table(results: Results) -> str:
    rows = [
        (
            point.function,
            str(point.width),
            f"{1e3 * each.one_block:.4f}",
            f"{1e3 * each.two_barrier:.4f}",
            _yes(each.prediction.pays),
            _yes(each.paid),
        )
        for point, each in _verdicts(results).items()
    ]
    header = "workload", "width", "one block rereading, ms", "two barriers, ms", "predicted to pay", "paid"
    return table(header, rows)


def _crossover_table(results: Results) -> str:
    by_function: dict[str, dict[int, paper.Verdict]] = {}
    for point, each in _verdicts(results).items():
        by_function.setdefault(point.function, {})[point.width] = each
    rows = [
        (
            function,
            str(published.crossover({width: each.prediction for width, each in widths.items()})),
            str(min((width for width, each in widths.items() if each.paid), default=None)),
        )
        for function, widths in by_function.items()
    ]
    return table(("workload", "predicted", "measured"), rows, "The narrowest width measured is 4,096.")


def _control_table(results: Results) -> str:
    def speedup(point: Point) -> float:
        one_block = paper.best_seconds(results, point, lambda each: each.cluster == 1)
        return one_block / paper.best_seconds(results, point, lambda each: each.cluster != 1)

    rows = [
        (str(point), published.screen(paper.counts_at(point)) or "not screened out", f"{speedup(point):.3f}x")
        for point in points.CONTROLS
        if point in results.sweeps
    ]
    rows += [(name, paper.screen(body) or "not screened out", "") for name, body in paper.UNTIMED.items()]
    return table(("operator", "the model's screen", "best cluster over best block"), rows)


def regrets(results: Results) -> dict[Point, float]:
    """How much slower than the best schedule the chosen one was, at each held-out point."""
    sweeps = {point: results.sweeps[point] for point in points.HELD_OUT if point in results.sweeps}
    return {
        point: sweep.seconds.get(sweep.chosen, float("inf")) / min(sweep.seconds.values()) - 1
        for point, sweep in sweeps.items()
    }


def _defaults(results: Results) -> list[tuple[float, float]]:
    """At each held-out point, the time of the schedule that a call takes, and the best."""
    timed = {point: results.sweeps[point].seconds for point in regrets(results)}
    return [(each.get(_default(point), float("inf")), min(each.values())) for point, each in timed.items()]


@functools.cache
def _default(point: Point) -> Schedule:
    return point.plan(points.REFERENCE).schedule


def _brief(schedule: Schedule) -> str:
    names = "cluster", "threads", "keep", "rows_per_block", "split", "retain"
    return " ".join(str(getattr(schedule, name)) for name in names)


def _regret_table(results: Results) -> str:
    rows = []
    for point, regret in sorted(regrets(results).items(), key=lambda entry: -entry[1])[:WORST_SHOWN]:
        sweep = results.sweeps[point]
        best = min(sweep.seconds, key=sweep.seconds.__getitem__)
        rows.append(
            (
                str(point),
                f"{regret:.1%}",
                f"{1e6 * sweep.seconds[best]:.2f}",
                _brief(sweep.chosen),
                _brief(best),
            )
        )
    note = "A schedule is its cluster, threads, keep, rows_per_block, split and retain."
    return table(("point", "slower by", "best, us", "chosen", "best"), rows, note)


def _softmax_table(results: Results) -> str:
    rows = [
        (
            f"{point.rows} x {point.width}",
            f"{seconds['ceiling'] / seconds['ours']:.1%}",
            *(
                f"{1e3 * seconds[name]:.4f}" if name in seconds else ""
                for name in ("ours", "torch.compile", "eager")
            ),
        )
        for point, seconds in results.softmax.items()
    ]
    return table(("shape", "share of the ceiling", "ours, ms", "torch.compile, ms", "eager, ms"), rows)


def _traffic(results: Results) -> Iterator[tuple[Point, list[float], list[int]]]:
    """The measured and the counted bytes per element, clustered and then rereading."""
    for point, nbytes in results.traffic.items():
        counts, elements = paper.counts_at(point), point.rows * point.width
        measured = [nbytes[kind] / elements for kind in ("clustered", "rereading")]
        yield point, measured, [counts.total - counts.reread, counts.total]


def _traffic_table(results: Results) -> str:
    rows = [
        (
            point.function,
            *(f"{found:.2f} ({count})" for found, count in zip(measured, counted, strict=True)),
            f"{1 - measured[0] / measured[1]:.1%} ({1 - counted[0] / counted[1]:.1%})",
        )
        for point, measured, counted in _traffic(results)
    ]
    return table(("workload", "clustered", "rereading", "saving"), rows, "Static counts are in brackets.")


def figures(results: Results) -> Iterator[Figure]:
    if results.sweeps:
        wrong = sum(len(sweep.wrong) for sweep in results.sweeps.values())
        timed = wrong + sum(len(sweep.seconds) for sweep in results.sweeps.values())
        yield "Schedules with a wrong answer", f"{wrong} of {timed:,}", "0", wrong == 0
    if verdicts := _verdicts(results).values():
        right = sum(each.prediction.pays == each.paid for each in verdicts)
        value = f"{right} of {len(verdicts)} ({right / len(verdicts):.1%})"
        yield "The published model's accuracy (the paper's is 93.3%)", value, "", None
    if found := list(regrets(results).values()):
        near = sum(regret <= NEAR for regret in found)
        value = f"{near} of {len(found)} ({near / len(found):.1%})"
        yield "Held-out choices within 3% of the best", value, ">= 95%", near >= 0.95 * len(found) >= 95
        yield "Worst held-out choice", f"{max(found):.1%}", "< 10%", max(found) < 0.1
        yield "Mean over held-out choices", f"{statistics.mean(found):.1%}", "", None
        for name, low, high in (("under 5", 0, 5e-6), ("of 5 to 50", 5e-6, 50e-6), ("over 50", 50e-6, 1)):
            if times := [pair for pair in _defaults(results) if low <= pair[1] < high]:
                mean = statistics.mean(taken / best - 1 for taken, best in times)
                value = f"{mean:.1%} behind on average; {1e6 * max(a - b for a, b in times):.1f} us at worst"
                yield f"One kernel for all row counts, at held-out points {name} us", value, "", None
        slowest = max(results.sweeps[point].choosing_seconds for point in regrets(results))
        yield "Slowest choice", f"{1e3 * slowest:.1f} ms", "< 5 ms", slowest < 5e-3
    if results.softmax.keys() >= {*points.SOFTMAX_GIBIBYTE, *points.SOFTMAX_HUGE}:
        seconds = results.softmax
        share = min(seconds[point]["ceiling"] / seconds[point]["ours"] for point in points.SOFTMAX_GIBIBYTE)
        yield "Softmax's least share at 1 GiB", f"{share:.1%}", ">= 85%", share >= 0.85
        ratio = min(seconds[point]["torch.compile"] / seconds[point]["ours"] for point in points.SOFTMAX_HUGE)
        yield "Softmax's least speed over torch.compile, on huge rows", f"{ratio:.3f}x", ">= 1x", ratio >= 1
    if results.traffic:
        pairs = [pair for _, *both in _traffic(results) for pair in zip(*both, strict=True)]
        gap = max(abs(measured / counted - 1) for measured, counted in pairs)
        yield "Traffic's largest gap from the static count", f"{gap:.1%}", "<= 5%", gap <= 0.05
