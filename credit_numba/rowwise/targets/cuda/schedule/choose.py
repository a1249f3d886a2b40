"""Ranks a problem's schedules by their predicted time. It launches and compiles nothing."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from credit_numba.cost import persistent
from credit_numba.cost import strips as strip_model
from credit_numba.cost.model import Estimate, estimate
from credit_numba.cost.profile import Profile
from credit_numba.errors import ArgumentError
from credit_numba.kernel.limits import KIB, Limits
from credit_numba.rowwise.ir.steps import Step
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.targets.cuda.schedule import keeping, resident
from credit_numba.rowwise.targets.cuda.schedule.addressing import aligned_addressing
from credit_numba.rowwise.targets.cuda.schedule.candidates import Problem, candidates
from credit_numba.rowwise.targets.cuda.schedule.features import features_of, persistent_features_of
from credit_numba.rowwise.targets.cuda.schedule.legality import obstacle
from credit_numba.rowwise.targets.cuda.schedule.strips import candidates as strips
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant

# A narrower strip wastes about as much of each line as reading it again would cost.
_LEAST_STRIP = 16
_CACHED_SHARE = 2
# Online sums may leave nothing to read again. That is worth their arithmetic only if keeping would be costly.
_LEAST_STREAMED_BYTES = 32 * KIB
# A batch-invariant schedule is the best one for a batch that moves this much.
_NOMINAL_BYTES = 256 * KIB * KIB
_LARGE_BYTES = 2 * KIB**3
# What may be lost to keep one kernel for all batches: about a call's time on the host, or this share.
_STEADY_SECONDS, _STEADY_SHARE = 10e-6, 0.1


class Ranking(NamedTuple):
    legal: list[Variant]  # quickest first, except that the chooser may pass over some
    estimates: Estimate  # in the same order
    illegal: list[tuple[Variant, str]]


def rank(problem: Problem, profile: Profile, limits: Limits, wanted: Schedule) -> Ranking:
    """It raises if no schedule like `wanted` can run."""
    actual, problem = problem, _nominal(problem) if wanted.batch_invariant else problem
    if wanted.online:
        problem = _online(problem)
    usual = _ranked(problem, _candidates(problem, limits, wanted), profile, limits)
    if not usual.legal and problem.across and not wanted.strip:
        return rank(actual._replace(across=None), profile, limits, wanted)
    if not usual.legal:
        raise ArgumentError(
            f"schedule {wanted} cannot run rows of width {problem.width}: {usual.illegal[-1][1]}"
        )
    others = [
        _ranked(*each, profile, limits) for each in _ways_to_save_reads(problem, profile, limits, wanted)
    ]
    with_row = []
    if keeping.is_asked_for(problem, wanted):
        kept = _ranked(*keeping.variants(problem, limits, wanted), profile, limits)
        usual = kept if kept.legal else usual
    elif wanted.retain is None and keeping.may_pay(problem, profile):
        with_row = [_with_a_kept_row(usual, problem, profile, limits, wanted)]
    legal, estimates, illegal = _joined(usual, *others, *with_row)
    order = np.argsort(estimates.seconds, kind="stable").tolist()
    # A kept row has measured slower than computing it again, so it never comes first. `tune` still finds it.
    choosable = sum(len(each.legal) for each in (usual, *others))
    order.insert(0, order.pop(next(place for place, at in enumerate(order) if at < choosable)))
    if wanted.batch_invariant:
        legal = [replace(each, addressing=actual.addressing.for_team(each.team)) for each in legal]
    return Ranking([legal[at] for at in order], Estimate._make(each[order] for each in estimates), illegal)


def _joined(first: Ranking, *others: Ranking) -> Ranking:
    """With the first's illegal variants alone, since the others were not asked for."""
    parts = [first, *(each for each in others if each.legal)]
    estimates = Estimate._make(map(np.concatenate, zip(*[each.estimates for each in parts], strict=True)))
    return Ranking([variant for each in parts for variant in each.legal], estimates, first.illegal)


def _with_a_kept_row(
    usual: Ranking, problem: Problem, profile: Profile, limits: Limits, wanted: Schedule
) -> Ranking:
    """Their times are stated against that of the best of `usual`."""
    with_row, variants = keeping.variants(problem, limits, wanted)
    kept = _ranked(with_row, variants, profile, limits)
    if not kept.legal:
        return kept
    best = int(usual.estimates.seconds.argmin())
    scale = usual.estimates.seconds[best] / keeping.comparable_seconds(
        problem, [usual.legal[best]], profile, limits
    )
    seconds = scale * keeping.comparable_seconds(with_row, kept.legal, profile, limits)
    return kept._replace(estimates=kept.estimates._replace(seconds=seconds))


def _online(problem: Problem) -> Problem:
    if (program := problem.program.online) is None:
        raise ArgumentError(
            "online needs a function of reductions with a sum like np.exp(x - x.max()).sum(); leave it out"
        )
    return problem._replace(program=program)


def _candidates(problem: Problem, limits: Limits, wanted: Schedule) -> Sequence[Variant]:
    return (strips.candidates if problem.across else candidates)(problem, limits, wanted)


def _ways_to_save_reads(
    problem: Problem, profile: Profile, limits: Limits, wanted: Schedule
) -> Iterator[tuple[Problem, Sequence[Variant]]]:
    """Online sums, and for rows that a cluster can hardly hold, clusters that keep a row on chip together."""
    is_ruled_out = wanted.keep or wanted.batch_invariant or (wanted.rows_per_block or 1) > 1
    if is_ruled_out or not problem.saves_reads:
        return
    retained = (_LEAST_STRIP if problem.across else 1) * problem.width * problem.traffic.retained
    is_wide = 2 * retained > limits.max_cluster * limits.shared_bytes
    forms = [problem, _online(problem)] if problem.program.online else [problem]
    for each in forms[1:]:
        if is_wide or (retained >= _LEAST_STREAMED_BYTES and not each.traffic.reread):
            yield each, _candidates(each, limits, replace(wanted, keep="reread"))
    # Rows that L2 mostly holds are cheap to read again.
    is_cached = problem.rows * problem.width * problem.traffic.least < _CACHED_SHARE * profile.l2_bytes
    if is_wide and not (is_cached or problem.across or wanted.split or wanted.retain is not None):
        for each in forms:
            proposed = resident.proposals(each, profile, wanted)
            yield each, [variant for schedule in proposed for variant in candidates(each, limits, schedule)]


def _ranked(problem: Problem, variants: Sequence[Variant], profile: Profile, limits: Limits) -> Ranking:
    """Variants that one model covers, in their own order."""
    legal, illegal = [], []
    for variant in variants:
        reason = obstacle(variant, problem.sizes, limits)
        if reason is None and variant.is_resident:
            reason = resident.shortage(variant, resident.occupancy(variant, problem, profile)[1])
        if reason is None:
            legal.append(variant)
        else:
            illegal.append((variant, reason))
    nothing = Estimate._make(np.empty((len(Estimate._fields), 0)))
    return Ranking(legal, _estimates(problem, legal, profile, limits) if legal else nothing, illegal)


def _estimates(problem: Problem, legal: Sequence[Any], profile: Profile, limits: Limits) -> Estimate:
    if problem.across:
        return strip_model.estimate(strips.features_of(problem, legal), profile)
    if legal[0].is_resident:
        return resident.estimate(problem, legal, profile, limits)
    features = features_of(problem, legal, limits)
    if legal[0].persistent:
        extra = persistent_features_of(problem, legal, profile)
        return persistent.estimate(features, extra, profile, persistent.fitted())
    return estimate(features, profile, is_familiar=not problem.program.steps)


def choose(problem: Problem, profile: Profile, limits: Limits, wanted: Schedule) -> Variant:
    """The best for a large batch, so that the number of rows compiles nothing, unless that costs much."""
    ranking = rank(problem, profile, limits, wanted)
    best, seconds = ranking.legal[0], dict(zip(ranking.legal, ranking.estimates.seconds, strict=True))
    if wanted.batch_invariant:
        return best
    steady = _steady(problem._replace(rows=0), profile, limits, wanted)
    steps = [problem.program.nodes[at].primitive for at in problem.program.steps]
    usual = max(_STEADY_SECONDS, _STEADY_SHARE * seconds[best])
    slack = min([usual, *[each.slack_seconds for each in steps if isinstance(each, Step)]])
    return steady if seconds.get(steady, math.inf) <= seconds[best] + slack else best


@functools.lru_cache(maxsize=1024)
def _steady(problem: Problem, profile: Profile, limits: Limits, wanted: Schedule) -> Variant:
    return rank(problem._replace(rows=_rows_that_move(_LARGE_BYTES, problem)), profile, limits, wanted).legal[
        0
    ]


def _rows_that_move(nbytes: int, problem: Problem) -> int:
    return max(1, int(nbytes // max(1, problem.width * problem.traffic.least)))


def _nominal(problem: Problem) -> Problem:
    """The same for one row as for a batch, wherever they lie in memory."""
    rows = _rows_that_move(_NOMINAL_BYTES, problem)
    aligned = aligned_addressing(problem.program).accesses
    others = tuple(replace(each, accesses=aligned) for each in problem.addressing.others)
    return problem._replace(
        rows=rows, addressing=replace(problem.addressing, accesses=aligned, others=others)
    )
