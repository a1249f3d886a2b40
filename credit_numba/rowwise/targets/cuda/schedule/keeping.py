"""Schedules that keep a computed row on chip, beside the arrays that several passes read."""

import functools
from dataclasses import replace

from credit_numba.cost.occupancy import WARP_SCHEDULERS
from credit_numba.cost.profile import Profile
from credit_numba.kernel.limits import WARP_SIZE, Limits
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.staging.keeping import with_kept_row
from credit_numba.rowwise.staging.program import Program
from credit_numba.rowwise.targets.cuda.schedule.candidates import Problem, candidates
from credit_numba.rowwise.targets.cuda.schedule.features import work_of
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant

_BUSIEST = 0.85  # the share of cycles in which a kernel can hope to issue an instruction


def _reread(program: Program) -> tuple[int, ...]:
    return tuple(sorted({*program.reread(Role.ROW), *program.reread(Role.SHARED)}))


@functools.lru_cache(maxsize=256)
def _keeping(program: Program) -> Program | None:
    other = with_kept_row(program)
    return other if other and len(other.stages) == len(program.stages) else None


def is_asked_for(problem: Problem, wanted: Schedule) -> bool:
    return wanted.retain is not None and wanted.retain > len(_reread(problem.program))


def may_pay(problem: Problem, profile: Profile) -> bool:
    """Whether the arithmetic takes longer than the memory traffic."""
    rate = _BUSIEST * profile.multiprocessors * WARP_SCHEDULERS * WARP_SIZE * profile.clock_hz
    return work_of(problem)["instructions"] / rate > problem.traffic.least / profile.copy_bandwidth


def variants(problem: Problem, limits: Limits, wanted: Schedule) -> tuple[Problem, list[Variant]]:
    """The problem with its kept row, and its candidates. There may be none."""
    is_whole = (wanted.rows_per_block or 1) == (wanted.split or 1) == 1 and not (
        problem.across or wanted.online
    )
    if not is_whole or wanted.keep == "reread" or (program := _keeping(problem.program)) is None:
        return problem, []
    retain, arrays = len(_reread(problem.program)) + 1, _reread(program)
    problem = problem._replace(program=program)
    whole = replace(wanted, keep=wanted.keep or "shared", rows_per_block=1, split=1, retain=len(arrays))
    found = candidates(problem, limits, whole)
    on_chip = [each for each in found if each.has_tables_on_chip and each.kept == arrays]
    return problem, [replace(each, retain_with_row=retain) for each in on_chip]
