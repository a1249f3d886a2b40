"""This package's contenders: the default schedule, and two families of explicit ones."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from bench.harness.timing import Candidate
from bench.rows.inputs import empty_inputs
from bench.rows.points import Point
from credit_numba import CreditError, Schedule, ops


def default(point: Point) -> list[Candidate]:
    op = getattr(ops, point.workload)
    # Spelled out, so that the warm-up on a few rows compiles the kernel that all the rows get.
    return [_candidate(op, op.schedule(*empty_inputs(point)))]


def one_block(point: Point) -> list[Candidate]:
    thread_counts = (128, 256, 512) if point.width <= 8192 else (256, 512, 1024)
    keeps: tuple[Any, ...] = ("shared", "registers", "reread")
    return legal(point, [Schedule(cluster=1, threads=n, keep=keep) for keep in keeps for n in thread_counts])


def two_barrier(point: Point) -> list[Candidate]:
    return legal(point, [Schedule(cluster=size, keep="shared", exchange="barrier") for size in (2, 4, 8)])


def legal(point: Point, requests: Iterable[Schedule]) -> list[Candidate]:
    """A candidate for each request that the op accepts at this point."""
    op, inputs = getattr(ops, point.workload), empty_inputs(point)
    candidates = []
    for request in requests:
        try:
            candidates.append(_candidate(op, op.schedule(*inputs, schedule=request)))
        except CreditError:
            continue
    return candidates


def _candidate(op: Any, schedule: Schedule) -> Candidate:
    return Candidate(dataclasses.asdict(schedule), functools.partial(op, schedule=schedule))
