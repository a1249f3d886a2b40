"""Ranks a problem's schedules by their predicted time. It launches and compiles nothing."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from credit_numba.cost.model import Estimate, estimate
from credit_numba.cost.profile import Profile
from credit_numba.errors import ArgumentError
from credit_numba.kernel.limits import KIB, Limits
from credit_numba.rowwise.ir.steps import Step
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.targets.cuda.schedule import keeping, resident
from credit_numba.rowwise.targets.cuda.schedule.addressing import aligned_addressing
from credit_numba.rowwise.targets.cuda.schedule.candidates import Problem, candidates
from credit_numba.rowwise.targets.cuda.schedule.features import features_of, work_of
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
# What may be lost to spare a kernel: this time or this share, whichever is more.
_STEADY_SECONDS, _STEADY_SHARE = 0.6e-6, 0.02
# Row counts at which the steady kernels are picked, and the part of that loss that they may have there.
_RUNGS, _MARGIN = 16, 0.7


class Ranking(NamedTuple):
    legal: list[Variant]  # quickest first
    estimates: Estimate  # in the same order
    illegal: list[tuple[Variant, str]]


class Options(NamedTuple):
    legal: list[Variant]
    features: Any  # the cost model's, of rows or of strips, in the same order
    illegal: list[tuple[Variant, str]]


def rank(problem: Problem, profile: Profile, limits: Limits, wanted: Schedule) -> Ranking:
    """It raises if no schedule like `wanted` can run."""
    legal, features, illegal = options(
        _nominal(problem) if wanted.batch_invariant else problem, profile, limits, wanted
    )
    estimates = estimate(features, profile)
    order = np.argsort(estimates.seconds, kind="stable").tolist()
    if wanted.batch_invariant:
        legal = [replace(each, addressing=problem.addressing.for_team(each.team)) for each in legal]
    return Ranking([legal[at] for at in order], Estimate._make(each[order] for each in estimates), illegal)


def options(problem: Problem, profile: Profile, limits: Limits, wanted: Schedule) -> Options:
    """Only the illegal variants that were asked for are listed."""
    form = _online(problem) if wanted.online else problem
    usual = _screened(form, _candidates(form, limits, wanted), profile, limits)
    if not usual.legal and problem.across and not wanted.strip:
        return options(problem._replace(across=None), profile, limits, wanted)
    if not usual.legal:
        raise ArgumentError(
            f"schedule {wanted} cannot run rows of width {problem.width}: {usual.illegal[-1][1]}"
        )
    others = list(_ways_to_save_reads(form, profile, limits, wanted))
    if keeping.is_asked_for(form, wanted):
        kept = _screened(*keeping.variants(form, limits, wanted), profile, limits)
        usual = kept if kept.legal else usual
    elif wanted.retain is None and problem.may_keep_a_row and keeping.may_pay(form, profile):
        others.append(keeping.variants(form, limits, wanted))
    parts = [usual, *(part for each in others if (part := _screened(*each, profile, limits)).legal)]
    features = usual.features._make(np.concatenate([each.features for each in parts], axis=1))
    return Options([variant for each in parts for variant in each.legal], features, usual.illegal)


def _online(problem: Problem) -> Problem:
    if (program := problem.program.online) is None:
        raise ArgumentError(
            "online needs a function of reductions with a variance, or a sum like np.exp(x - x.max()).sum(); "
            "leave it out"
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
    # Exponentials in float64 take longer than the reads, and online there are more of them.
    is_folded = problem.program.online and not work_of(problem)["double_functions"]
    forms = [problem, _online(problem)] if is_folded else [problem]
    for each in forms[1:]:
        if is_wide or (retained >= _LEAST_STREAMED_BYTES and not each.traffic.reread):
            yield each, _candidates(each, limits, replace(wanted, keep="reread"))
    # Rows that L2 mostly holds are cheap to read again.
    is_cached = problem.rows * problem.width * problem.traffic.least < _CACHED_SHARE * profile.l2_bytes
    if is_wide and not (is_cached or problem.across or wanted.split or wanted.retain is not None):
        for each in forms:
            proposed = resident.proposals(each, profile, wanted)
            yield each, [variant for schedule in proposed for variant in candidates(each, limits, schedule)]


def _screened(problem: Problem, variants: Sequence[Variant], profile: Profile, limits: Limits) -> Options:
    legal: list[Any] = []
    illegal = []
    for variant in variants:
        reason = obstacle(variant, problem.sizes, limits)
        if reason is None and variant.is_resident:
            reason = resident.shortage(variant, resident.clusters(variant, problem, profile))
        if reason is None:
            legal.append(variant)
        else:
            illegal.append((variant, reason))
    if not legal:
        return Options(legal, None, illegal)
    features = (
        strips.features_of(problem, legal) if problem.across else features_of(problem, legal, profile, limits)
    )
    return Options(legal, features, illegal)


def choose(problem: Problem, profile: Profile, limits: Limits, wanted: Schedule) -> Variant:
    """The best of a few kernels that serve all row counts between them, unless that costs too much."""
    # A kept row has seldom measured quicker than computing it again. `tune` still finds it.
    problem = problem._replace(may_keep_a_row=False)
    legal, estimates, _ = rank(problem, profile, limits, wanted)
    if wanted.batch_invariant:
        return legal[0]
    steady, losses = (
        _steady(problem._replace(rows=1), profile, limits, wanted),
        estimates.seconds - estimates.seconds[0],
    )
    near = legal[: np.sum(losses <= _slack(problem, estimates.seconds[0]))]
    preferred = next((each for each in near if each.as_compiled in steady), legal[0])
    return next((each for each in (preferred, *near) if not each.may_run_alone), preferred)


def _slack(problem: Problem, seconds: Any) -> Any:
    steps = [problem.program.nodes[at].primitive for at in problem.program.steps]
    most = min([each.slack_seconds for each in steps if isinstance(each, Step)], default=math.inf)
    return np.clip(_STEADY_SHARE * seconds, _STEADY_SECONDS, most)


@functools.lru_cache(maxsize=1024)
def _steady(problem: Problem, profile: Profile, limits: Limits, wanted: Schedule) -> set[Variant]:
    """The best for a large batch, and then in turn whichever is near the best at the most row counts."""
    legal, features, _ = options(problem, profile, limits, wanted)
    counts = np.unique(np.geomspace(1, _rows_that_move(_LARGE_BYTES, problem), _RUNGS).round())
    features = features._make(np.tile(features, len(counts)))._replace(rows=counts.repeat(len(legal)))
    seconds = estimate(features, profile).seconds.reshape(len(counts), -1)
    best = seconds.min(axis=1, keepdims=True)
    losses = (seconds - best) / (_MARGIN * _slack(problem, best))
    kernels, steady, pick = [each.as_compiled for each in legal], set[Variant](), losses[-1].argmin()
    while len(losses):
        steady.add(kernels[pick])
        losses = losses[losses[:, [each in steady for each in kernels]].min(axis=1) > 1]
        pick = (np.where(losses <= 1, losses / len(counts) - 1, 0)).sum(axis=0).argmin()
    return steady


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
