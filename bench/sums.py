"""The sweep that the model of kernels with column sums is fitted to, and judged by."""

import functools
import math
import statistics
from collections.abc import Sequence

import torch

from bench.harness import timing
from bench.harness.gpu_lock import exit_if_hung
from bench.harness.results import Record, variant_of
from bench.harness.schedules import parsed, spelled
from bench.harness.suite import Suite, Task
from bench.harness.timing import Call, Tensors
from bench.model.column_sums import FIT, HELD_OUT, backward_of, plan_of
from bench.ops.check import check_job
from bench.ops.jobs import Job, blanks_of
from bench.ops.suite import random_inputs
from credit_numba import Schedule, ops

# The best ranked, and then every few of the rest, so that the fit also sees what it has written off.
_BEST, _OTHERS, _EVERY = 16, 8, 3
_SCHEDULES_PER_TASK, _MOST_INPUT_SETS = 12, 4


class Sums(Suite):
    """Sweep the schedules of the norms' backward passes, each after its forward pass as in training."""

    def points(self) -> Sequence[Job]:
        return FIT + HELD_OUT

    def contenders(self, point: Job) -> Sequence[str]:
        return _rivals(point)

    def tasks(self, point: Job, contenders: list[str]) -> list[Task]:
        starts = range(0, len(contenders), _SCHEDULES_PER_TASK)
        return [Task(point, contenders[first : first + _SCHEDULES_PER_TASK]) for first in starts]

    def prepare(self, task: Task) -> None:
        """A few rows are enough to compile."""
        inputs = random_inputs(Job(task.point.op, (2, task.point.shape[1])), self.device)
        for name, call in zip(task.contenders, _calls(task)[1:], strict=True):
            with task.suspecting(name), exit_if_hung():
                call(*inputs)
                torch.cuda.synchronize()

    @exit_if_hung()
    def measure(self, task: Task) -> list[Record]:
        job, records = task.point, list(task.records().values())
        count = min(_MOST_INPUT_SETS, math.ceil(timing.REPLAY_BYTES / job.least_bytes))
        input_sets = [random_inputs(job, self.device) for _ in range(count)]
        replays = [timing.Replay(call, input_sets) for call in _calls(task)]
        forward_ms, *both_ms = map(statistics.median, timing.time_interleaved(replays, timing.SWEEP_ROUNDS))
        for record, replay, ms in zip(records, replays[1:], both_ms, strict=True):
            replay.replay_over_poison()
            errors, is_accurate = check_job(job, input_sets[-1:], replay.output_sets[-1:])
            record.figures["ms"] = ms - forward_ms
            record.failure = None if is_accurate else f"errors of {errors}"
        return records


def _calls(task: Task) -> list[Call]:
    """The forward pass alone, and then both passes with each contender's schedule."""
    op, backward = getattr(ops, task.point.op), backward_of(task.point)
    usual = op.schedule(*blanks_of(task.point)[:-1])

    def forward(*inputs: torch.Tensor) -> torch.Tensor:
        return op(*inputs[:-1], schedule=usual)

    def both_passes(schedule: Schedule, *inputs: torch.Tensor) -> Tensors:
        return forward(*inputs), *backward(*inputs[:-1], upstream=inputs[-1], schedule=schedule)

    return [forward, *(functools.partial(both_passes, parsed(variant_of(name))) for name in task.contenders)]


@functools.cache
def _rivals(job: Job) -> list[str]:
    legal = plan_of(job).ranking().legal
    ranked = [f"ours:{spelled(each.schedule())}" for each in legal if each.exchange == "async"]
    return ranked[:_BEST] + ranked[_BEST::_EVERY][:_OTHERS]
