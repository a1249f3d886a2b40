"""Compiles every candidate of a sweep on all cores, and hands the kernels to this process."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from bench.harness.ahead import compile_ahead
from bench.model.points import Point
from credit_numba import Schedule
from credit_numba.gpu.compiler import Binary, binary_of, compilation_key
from credit_numba.rowwise.runtime.plan import Plan, Target


class Job(NamedTuple):
    point: Point
    schedule: Schedule
    target: Target  # with no backend


def rivals(point: Point, target: Target) -> list[Plan]:
    """The point's plan under each legal schedule that the chooser ranks."""
    plan = point.plan(target)
    return [plan.using(variant) for variant in plan.ranking().legal]


def missing(points: Iterable[Point], target: Target) -> dict[tuple[Any, ...], Job]:
    """A job for each kernel that is not compiled yet, by its source and its key there."""
    jobs = {}
    for point in points:
        keys = {}
        for plan in rivals(point, target):
            # Within a point, only the scratch of split rows changes the arguments' types.
            if (is_split := plan.variant.split > 1) not in keys:
                keys[is_split] = compilation_key(plan.kernel_arguments(), target.limits.target)
            if keys[is_split] not in (source := plan.source).binaries:
                jobs[source, keys[is_split]] = Job(point, plan.schedule, target._replace(backend=None))
    return jobs


def compile_one(job: Job) -> Binary:
    plan = job.point.plan(job.target, job.schedule)
    source = plan.source
    binary = binary_of(source, plan.kernel_arguments(), job.target.limits.target)
    source.compiled.clear()  # a thousand kernels' IR would fill the memory
    return binary


def preload(points: Iterable[Point], target: Target, until: float) -> None:
    compile_ahead(compile_one, missing(points, target), until)
