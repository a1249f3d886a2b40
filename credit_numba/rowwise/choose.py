"""Ranks a problem's schedules by their predicted time. It launches and compiles nothing."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from credit_numba.cost import looped
from credit_numba.cost.model import Estimate, estimate
from credit_numba.cost.profile import Profile
from credit_numba.errors import ArgumentError
from credit_numba.kernel.limits import KIB, Limits
from credit_numba.rowwise.addressing import aligned_addressing
from credit_numba.rowwise.candidates import Problem, candidates
from credit_numba.rowwise.demand import demand_of, turns_of
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.variant import Variant

# A batch-invariant schedule is the best one for a batch that moves this much.
_NOMINAL_BYTES = 256 * KIB * KIB


class Ranking(NamedTuple):
    legal: list[Variant]  # quickest first
    estimates: Estimate  # in the same order
    illegal: list[tuple[Variant, str]]


def rank(problem: Problem, profile: Profile, limits: Limits, wanted: Schedule) -> Ranking:
    """It raises if no schedule like `wanted` can run."""
    actual, problem = problem, _nominal(problem) if wanted.batch_invariant else problem
    legal, illegal = [], []
    for variant in candidates(problem, limits, wanted):
        if (obstacle := variant.obstacle(problem.width, limits)) is None:
            legal.append(variant)
        else:
            illegal.append((variant, obstacle))
    if not legal:
        raise ArgumentError(f"schedule {wanted} cannot run rows of width {problem.width}: {illegal[-1][1]}")
    demand = demand_of(problem, legal, limits)
    if legal[0].persistent:
        estimates = looped.estimate(demand, turns_of(problem, legal, profile), profile, looped.fitted())
    else:
        estimates = estimate(demand, profile)
    order = np.argsort(estimates.seconds, kind="stable")
    if wanted.batch_invariant:
        legal = [replace(each, addressing=actual.addressing.for_team(each.team)) for each in legal]
    return Ranking([legal[at] for at in order], Estimate._make(each[order] for each in estimates), illegal)


def _nominal(problem: Problem) -> Problem:
    """The same for one row as for a batch, wherever they lie in memory."""
    rows = max(1, _NOMINAL_BYTES // max(1, problem.width * problem.program.traffic.least))
    aligned = aligned_addressing(problem.program).accesses
    return problem._replace(rows=rows, addressing=replace(problem.addressing, accesses=aligned))
