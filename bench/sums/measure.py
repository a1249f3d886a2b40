"""Times a backward pass under each schedule, after its forward pass as in training, and checks it."""

import functools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict

import torch

from bench.harness.environment import describe_environment
from bench.harness.failure import Failure
from bench.harness.gpu_lock import gpu_lock, settle
from bench.harness.pool import Pool
from bench.harness.results import Trial
from bench.harness.startup import most_workers, progress_printer, require_gpu
from bench.harness.timing import SWEEP_ROUNDS, Call, Replay, Tensors, time_interleaved
from bench.ops.check import errors_of, within_rounding
from bench.ops.inputs import random_inputs, rotating_inputs
from bench.ops.jobs import Job
from bench.sums.points import FIT, HELD_OUT, backward_of, blanks_of, rivals
from bench.sums.results import Results
from credit_numba import Schedule, ops

_SCHEDULES_PER_TASK = 12
_MOST_INPUT_SETS = 4


def run(save: Callable[[Results], None]) -> Results:
    require_gpu()
    progress, results = progress_printer(), Results(describe_environment(), {})
    tasks = [
        (job, schedules[first : first + _SCHEDULES_PER_TASK])
        for job, schedules in ((job, rivals(job)) for job in FIT + HELD_OUT)
        for first in range(0, len(schedules), _SCHEDULES_PER_TASK)
    ]
    with Pool(most_workers(), check_health=settle) as pool:
        for (job, schedules), trials in pool.run_all(_sweep, tasks):
            if isinstance(trials, Failure):
                trials = [Trial(asdict(each), failure=trials.reason) for each in schedules]
            results.trials.setdefault(job, []).extend(trials)
            save(results)
            progress(f"{job.name}: {len(results.trials[job])} schedules")
    return results


def _sweep(task: tuple[Job, list[Schedule]]) -> list[Trial]:
    job, schedules = task
    op = getattr(ops, job.op)
    usual = op.schedule(*blanks_of(job)[:-1])

    def forward(*inputs: torch.Tensor) -> torch.Tensor:
        return op(*inputs[:-1], schedule=usual)

    def both_passes(schedule: Schedule, *inputs: torch.Tensor) -> Tensors:
        return forward(*inputs), *backward_of(job)(*inputs[:-1], upstream=inputs[-1], schedule=schedule)

    calls = [functools.partial(both_passes, schedule) for schedule in schedules]
    # A few rows are enough to compile, without holding the GPU.
    few = Job(job.op, (2, job.shape[1]))
    inputs = random_inputs(few)
    errors_of(few, [inputs], [call(*inputs) for call in calls][-1:])
    with gpu_lock.held():
        return _time(job, schedules, [forward, *calls])


def _time(job: Job, schedules: list[Schedule], calls: Sequence[Call]) -> list[Trial]:
    """The first call is the forward pass alone."""
    input_sets = rotating_inputs(job)[:_MOST_INPUT_SETS]
    replays = [Replay(call, input_sets) for call in calls]
    forward_ms, *both_ms = map(statistics.median, time_interleaved(replays, SWEEP_ROUNDS))
    trials = []
    for schedule, replay, ms in zip(schedules, replays[1:], both_ms, strict=True):
        replay.replay_over_poison()
        errors = errors_of(job, input_sets[-1:], replay.output_sets[-1:])
        is_right = within_rounding(errors, replay.output_sets[-1])
        trials.append(Trial(asdict(schedule), ms - forward_ms, None if is_right else f"errors of {errors}"))
    return trials
