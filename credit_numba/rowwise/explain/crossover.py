"""When a cluster pays: the predicted times of one function and row count, against the width."""

import itertools
import math
from typing import NamedTuple

from credit_numba.cost import published
from credit_numba.cost.profile import Profile
from credit_numba.errors import ArgumentError
from credit_numba.kernel.limits import Limits
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.staging.program import Program, Sizes
from credit_numba.rowwise.targets.cuda.schedule.addressing import aligned_addressing
from credit_numba.rowwise.targets.cuda.schedule.candidates import Problem
from credit_numba.rowwise.targets.cuda.schedule.choose import rank
from credit_numba.rowwise.targets.cuda.schedule.memory import shared_bytes
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant

WIDTHS = tuple(step * 2**power for power in range(6, 22) for step in (2, 3))
# A cluster must be this much quicker than one block to count as paying, since the model is no finer.
MARGIN = 1.1
PAPER_CLUSTERS = (2, 4, 8)


class AtWidth(NamedTuple):
    """The least predicted seconds of each family that has a legal schedule."""

    width: int
    seconds: dict[str, float]
    paper: published.Prediction

    @property
    def speedup(self) -> float:
        """Of the best cluster over the best single block."""
        return self.seconds["one block"] / self.seconds.get("cluster", math.inf)


def first_paying_width(curve: list[AtWidth]) -> int | None:
    """The start of the unbroken range of widths around a cluster's largest gain."""
    peak = max(range(len(curve)), key=lambda at: curve[at].speedup)
    paying = list(itertools.takewhile(lambda point: point.speedup > MARGIN, curve[peak::-1]))
    return paying[-1].width if paying else None


def family(variant: Variant) -> str:
    return "split" if variant.split > 1 else "cluster" if variant.blocks > 1 else "one block"


def against_width(
    actual: Problem, profile: Profile, limits: Limits, widest: int | None = None
) -> list[AtWidth]:
    """For dense, aligned rows. Other lengths grow with the width, unless they are far shorter.

    `widest` is the width of the call, where its passes sweep another length.
    """
    widest = widest or actual.width
    program, is_short = actual.program, [16 * size < widest for size in actual.sizes]

    def with_width(width: int) -> Problem:
        sizes = [
            size if short else size * width // widest
            for size, short in zip(actual.sizes, is_short, strict=True)
        ]
        return Problem(program, aligned_addressing(program), actual.rows, tuple(sizes))

    def at(width: int) -> AtWidth:
        problem = with_width(width)
        ranking = rank(problem, profile, limits, Schedule())
        slowest_first = zip(ranking.legal[::-1], ranking.estimates.seconds[::-1].tolist(), strict=True)
        seconds = {family(variant): time for variant, time in slowest_first}
        return AtWidth(width, seconds, paper_prediction(problem, profile, limits))

    return [at(width) for width in WIDTHS]


def counts_of(program: Program, sizes: Sizes = (1,)) -> published.Counts:
    least, reread, retained = program.traffic(sizes)
    partials = tuple(len(stage.reductions) + len(stage.steps) for stage in program.stages)
    return published.Counts(least + reread, reread, retained, partials)


def paper_screen(program: Program, sizes: Sizes = (1,)) -> str | None:
    """Why the published model predicts no gain for this function at any width, or None."""
    if any(stage.steps for stage in program.stages):
        return "it has steps other than reductions, which the model does not cover"
    return published.screen(counts_of(program, sizes))


def rates_of(profile: Profile) -> published.Rates:
    local, remote = profile.local, profile.remote or profile.local
    rates = local.read_bytes_per_cycle, local.store_bytes_per_cycle, remote.store_bytes_per_cycle
    return published.Rates(profile.multiprocessors, profile.clock_hz, *rates)


def paper_variants(problem: Problem, profile: Profile, limits: Limits) -> dict[int, Variant]:
    """The paper's design at each of its cluster sizes that can hold the row."""
    variants = {}
    for size in PAPER_CLUSTERS:
        try:
            wanted = Schedule(cluster=size, keep="shared", exchange="barrier")
            variants[size] = rank(problem, profile, limits, wanted).legal[0]
        except ArgumentError:
            continue
    return variants


def paper_prediction(problem: Problem, profile: Profile, limits: Limits) -> published.Prediction:
    """The published model, on the profile's control kernels and an estimate in place of its one timing."""
    program, rows, width, counts = (
        problem.program,
        problem.rows,
        problem.width,
        counts_of(problem.program, problem.sizes),
    )
    if paper_screen(program, problem.sizes):
        return published.Prediction({})
    problem = problem._replace(across=None)
    one_block = rank(problem, profile, limits, Schedule(cluster=1, keep="reread")).estimates.seconds[0]
    barriers = 2 * len(program.stages)
    twin = profile.control_seconds(1, 0, barriers)
    control = {
        size: rows * (profile.control_seconds(size, shared_bytes(variant, problem.sizes), barriers) - twin)
        for size, variant in paper_variants(problem, profile, limits).items()
        if size <= profile.multiprocessors
    }
    return published.predict(float(one_block), rows, width, counts, rates_of(profile), control)
