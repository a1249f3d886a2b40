"""Which schedules a sweep times at each point. Run as a module, it counts them, with no GPU.

Compiling costs far more than timing, so a point also times the kernels that other points need.
"""

import functools
import random
from collections.abc import Hashable, Iterator, Sequence

from bench.harness.ahead import Kernels
from bench.model import points
from bench.model.points import Case, Point
from credit_numba import Schedule
from credit_numba.gpu.compiler import compilation_key
from credit_numba.rowwise.explain.crossover import PAPER_CLUSTERS
from credit_numba.rowwise.runtime.plan import Plan, Target
from credit_numba.rowwise.targets.cuda.schedule.staged.variant import Staged

# At a held-out point: all within this factor of the least predicted time, and at least so many.
PLAUSIBLE, LEAST_PLAUSIBLE = 1.4, 10
# Elsewhere, by part: the best ranked, the best of so many other families, and so many drawn from the rest.
_SAMPLED = {"fit": (3, 3, 1), "workloads": (6, 3, 1)}
# Those are within this factor. So are the others that are timed because their kernels are there anyway.
_REACH, _MOST_TIMED = 1.7, 32
_STAGED = 3


class Rival:
    def __init__(self, plan: Plan, slowdown: float) -> None:
        """`slowdown` is the predicted time over the least."""
        self._plan, self.schedule, self.slowdown = plan, plan.schedule, slowdown
        variant = plan.variant
        self.is_staged = isinstance(variant, Staged)
        shape = variant.blocks, variant.split, self.schedule.rows_per_block or 1, variant.retain_with_row
        is_fitted = variant.rows_per_block.bit_count() > 1
        # The model errs alike for all of a family.
        self.family = self.schedule.keep, self.schedule.online, is_fitted, *[each > 1 for each in shape]

    @functools.cached_property
    def kernel(self) -> Hashable:
        plan = self._plan
        types = compilation_key(plan.kernel_arguments(), plan.target.limits.target)
        return plan.source_of, plan.variant.as_compiled, types


def plans_of(point: Point, target: Target, schedules: Sequence[Schedule]) -> list[Plan]:
    plan = point.plan(target)
    variants = {each.schedule(): each for each in plan.ranking().legal}
    return [plan.using(variants[schedule]) for schedule in schedules]


def kernels_of(target: Target, job: tuple[Point, Schedule]) -> Kernels:
    return [(plan.source, plan.kernel_arguments()) for plan in plans_of(job[0], target, job[1:])]


def chosen(cases: Sequence[Case], target: Target) -> list[list[Rival]]:
    """For each case, in the chooser's order."""
    ranked, kernels = [], set[Hashable]()
    for part, point in cases:
        assert point is not None
        rivals, taken = _ranked(point, target)
        needed = {taken, *_needed(part, point, rivals)}
        kernels |= {each.kernel for each in needed}
        ranked.append((rivals, needed))

    def timed(rivals: list[Rival], needed: set[Rival]) -> list[Rival]:
        free = [each for each in rivals[:_MOST_TIMED] if each.slowdown < _REACH and each.kernel in kernels]
        return list(filter({*needed, *free}.__contains__, rivals))

    return [timed(*each) for each in ranked]


def _ranked(point: Point, target: Target) -> tuple[list[Rival], Rival]:
    """All that are legal, and the one that a call takes."""
    plan = point.plan(target)
    legal, estimates, _ = plan.ranking()
    rivals = list(map(Rival, map(plan.using, legal), estimates.seconds / estimates.seconds[0]))
    return rivals, rivals[legal.index(plan.variant)]


def _needed(part: str, point: Point, rivals: list[Rival]) -> Iterator[Rival]:
    if part not in _SAMPLED:
        yield from (
            each for at, each in enumerate(rivals) if at < LEAST_PLAUSIBLE or each.slowdown < PLAUSIBLE
        )
        return
    best, families, drawn = _SAMPLED[part]
    near = [each for at, each in enumerate(rivals) if at < 3 * best or each.slowdown < _REACH]
    yield from rivals[:best]
    firsts: dict[Hashable, Rival] = {}
    for each in near:
        firsts.setdefault(each.family, each)
    yield from [each for each in firsts.values() if each not in rivals[:best]][:families]
    # Staged rows are few, and unlike the rest.
    yield from [each for each in rivals if each.is_staged][:_STAGED]
    draw = random.Random(str(point))
    yield from draw.sample(rest := near[best : _MOST_TIMED // 2], min(drawn, len(rest)))
    if part == "fit" and point in points.PAPER + points.CONTROLS:
        yield from _for_the_published_model([each for each in rivals if each.schedule.split == 1])


def _for_the_published_model(rivals: list[Rival]) -> Iterator[Rival]:
    """Single blocks that reread, and the paper's clusters."""
    yield from [each for each in rivals if (each.schedule.cluster, each.schedule.keep) == (1, "reread")][:3]
    yield from [each for each in rivals if each.schedule.cluster != 1][:2]
    papers = [each for each in rivals if each.schedule.exchange == "barrier"]
    yield from [each for each in papers if each.schedule.cluster in PAPER_CLUSTERS][:3]


if __name__ == "__main__":
    for name, shapes in points.SWEPT.items():
        timed = [each for own in chosen([Case(name, at) for at in shapes], points.REFERENCE) for each in own]
        count = len({each.kernel for each in timed})
        print(f"{name}: {len(shapes):,} points, {len(timed):,} schedules and {count:,} kernels")
