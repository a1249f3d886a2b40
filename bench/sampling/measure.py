"""A worker's share of the jobs. All workers compile at once, and then take turns on a quiet machine."""

import statistics
import time
from collections.abc import Sequence

import torch

from bench.harness import timing
from bench.harness.failure import Failure, report_failure
from bench.harness.gpu_lock import gpu_lock, nobody_warming_up, settle, warming_up
from bench.harness.timing import Call, Tensors
from bench.sampling.check import is_right
from bench.sampling.contenders import CALLS
from bench.sampling.jobs import Job
from bench.sampling.logits import logits_of, zeros
from bench.sampling.results import Figures, Measured

_ROUNDS, _EAGER_ROUNDS = 5, 3
_LEAST_CALLS, _MOST_CALLS = 2, 20  # in a replay
Prepared = dict[str, Call | Failure]


def _prepare(job: Job) -> Prepared:
    calls: Prepared = {}
    for name in job.contenders:
        try:
            if call := CALLS[name](job):
                if name != "torch":  # which compiles nothing, and needs many times the logits' memory
                    call(zeros(job))
                calls[name] = call
        except Exception as error:
            calls[name] = report_failure(f"{name} on {job.name}", error)
    return calls


def _time_on_gpu(call: Call, x: torch.Tensor) -> tuple[float | None, float, Tensors]:
    count = min(_MOST_CALLS, max(_LEAST_CALLS, timing.REPLAY_BYTES // x.nbytes))
    replay = timing.Replay(call, [(x,)] * count)
    ms = statistics.median(timing.time_interleaved([replay], _ROUNDS)[0])
    eager_ms = statistics.median(timing.time_eagerly(call, [(x,)], ms)[0] for _ in range(_EAGER_ROUNDS))
    replay.replay_over_poison()
    return 1e3 * ms, 1e3 * eager_ms, replay.output_sets[0]


def _time_on_cpu(call: Call, x: torch.Tensor) -> tuple[float | None, float, Tensors]:
    calls, started = timing.Calls(call, [(x,)]), time.perf_counter()
    calls.run()
    return None, 1e6 * (time.perf_counter() - started), calls.output_sets[0]


def _figures(job: Job, name: str, call: Call | Failure, x: torch.Tensor) -> Figures:
    if isinstance(call, Failure):
        return Figures(failure=call.reason)
    try:
        replayed, eager, outputs = (_time_on_gpu if x.is_cuda else _time_on_cpu)(call, x)
        return Figures(replayed, eager, is_right(job.work, x, outputs, name == "ours"))
    except Exception as error:
        return Figures(failure=report_failure(f"{name} on {job.name}", error).reason)


def _measure(job: Job, calls: Prepared) -> Measured:
    x, (op, top_k, _, _) = logits_of(job), job.work
    written = {"sample": 8, "topk": top_k * (8 + x.itemsize), "filter_logits": x[0].nbytes}[op]
    figures = {name: _figures(job, name, call, x) for name, call in calls.items()}
    return Measured(job.name, job.kind, job.rows, job.width, x.nbytes + job.rows * written, figures)


def measure_on_cpu(jobs: Sequence[Job]) -> list[Measured]:
    return [_measure(job, _prepare(job)) for job in jobs]


def measure_on_gpu(jobs: Sequence[Job]) -> list[Measured]:
    prepared, measured = [], []
    with warming_up():
        for job in jobs:
            prepared.append(_prepare(job))
            settle()
    for job, calls in zip(jobs, prepared, strict=True):
        with nobody_warming_up(), gpu_lock.held():
            measured.append(_measure(job, calls))
    return measured
