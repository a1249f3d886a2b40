"""The choices that are swept at a point, and their kernels."""

import itertools
from typing import Any

from bench.harness.ahead import Kernels
from bench.pipelines.points import LINKS, Point
from credit_numba.cost.profile import Profile
from credit_numba.kernel.backend import Source
from credit_numba.kernel.limits import Limits
from credit_numba.matmul.variant import Tiling
from credit_numba.ops.pipelined import candidates
from credit_numba.ops.pipelined.choose import choose, model_for, overlapping, ranked
from credit_numba.ops.pipelined.plan import Plan
from credit_numba.ops.pipelined.workload import Choice

_MOST_TILINGS, _CROSSED, _OVERLAPPED = 16, 3, 8


def fixed_tiling(point: Point, profile: Profile) -> Tiling:
    """One tile for every batch size: the quickest for a large product, and a square one for convolutions."""
    shape = point.problem.workload.first
    return candidates.with_deepest_ring(shape, 128, min(128, shape.n) if point.side else 256, profile)


def fixed_tiles(point: Point, profile: Profile) -> list[Choice]:
    """In every order that either side might want."""
    tiling, shape = fixed_tiling(point, profile), point.problem.workload.first
    rows = tiling.tiles(shape.m, shape.n)[0]
    heights = [1] if point.side else sorted({min(height, rows) for height in (3, 4, 5, 6, 8, 16)})
    return [
        Choice(tiling, tiling, tiling.rows * height, link)
        for height, link in itertools.product(heights, LINKS)
    ]


def any_tiles(point: Point, profile: Profile) -> list[Choice]:
    workload = point.problem.workload
    model, band = model_for(workload, profile), candidates.band_in_order(workload.first)
    firsts, seconds = (ranked(model, shape)[:_MOST_TILINGS] for shape in workload[:2])
    crossed = list(itertools.product(firsts[:_CROSSED], seconds[:_CROSSED]))
    pairs = [*itertools.product(firsts, seconds[:1]), *itertools.product(firsts[:1], seconds), *crossed]
    choices = [Choice(*pair, band, "stream") for pair in pairs]
    if workload.first.m > band and not point.side:
        choices += [Choice(*pair, workload.first.m, "stream") for pair in crossed]
    choices += [Choice(*pair, band, "dependent") for pair in crossed]
    firsts, seconds = (ranked(model, shape, awaits_tiles=True) for shape in workload[:2])
    for link in ("row", "tile"):
        choices += [choice for _, choice in overlapping(model, workload, link)[:_OVERLAPPED]]
        choices += [Choice(*pair, band, link) for pair in zip(firsts[:_CROSSED], seconds, strict=False)]
    return list(dict.fromkeys([*choices, choose(workload, "auto", profile), *fixed_tiles(point, profile)]))


class Recorder:
    """A backend that only notes what a plan binds."""

    device = None

    def __init__(self, limits: Limits) -> None:
        self.limits, self.bound = limits, Kernels()

    def bind(self, source: Source, launch: Any, arguments: tuple[Any, ...]) -> Any:
        self.bound.append((source, arguments))


def kernels_of(limits: Limits, job: tuple[Point, Choice]) -> Kernels:
    recorder: Any = Recorder(limits)
    workload, matrices, _ = job[0].problem
    Plan(recorder, workload, job[1], matrices)
    return recorder.bound
