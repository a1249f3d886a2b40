"""The published model's verdicts on our kernels, beside what the sweep measured."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import credit_numba as credit
from bench.harness.results import Results
from bench.model.points import REFERENCE, Point, swept_seconds
from credit_numba import Schedule
from credit_numba.cost import published
from credit_numba.rowwise.explain.crossover import PAPER_CLUSTERS, counts_of, paper_screen
from credit_numba.rowwise.function import row_function

# The paper's negative controls that the sweep does not time.
UNTIMED = {
    "scan": lambda x: np.cumsum(x),
    "selection": lambda x: np.sort(x),
    "stencil": lambda x: x[1:] - x[:-1],
}


class Verdict(NamedTuple):
    one_block: float  # seconds, rereading, as in the paper
    two_barrier: float
    prediction: published.Prediction

    @property
    def paid(self) -> bool:
        return self.two_barrier < self.one_block


def best_seconds(results: Results, point: Point, accept: Callable[[Schedule], bool]) -> float:
    seconds = swept_seconds(results, "fit", point)
    return min(time for schedule, time in seconds.items() if schedule.split == 1 and accept(schedule))


def counts_at(point: Point) -> published.Counts:
    return counts_of(point.plan(REFERENCE).program)


def verdict(results: Results, point: Point) -> Verdict:
    controls = results.at("fit/controls").figures
    overheads = {int(size): seconds for size, seconds in controls["seconds"][str(point)].items()}
    rates = published.Rates(**controls["rates"])
    one_block = best_seconds(results, point, lambda each: each.cluster == 1 and each.keep == "reread")
    two_barrier = best_seconds(
        results, point, lambda each: each.exchange == "barrier" and each.cluster in PAPER_CLUSTERS
    )
    prediction = published.predict(one_block, point.rows, point.width, counts_at(point), rates, overheads)
    return Verdict(one_block, two_barrier, prediction)


def screen(body: Callable[[np.ndarray], np.ndarray]) -> str | None:
    function = row_function(credit.rowwise(body))
    return paper_screen(function.compilation(function.take((np.ones((2, 4096), np.float32),), {})).program)
