"""One point: compile every candidate, pick each contender's best, time them together, check them."""

import statistics
from collections.abc import Sequence

import torch

from bench.harness.failure import Failure, report_failure
from bench.harness.gpu_lock import exit_if_hung, gpu_lock, settle
from bench.harness.results import Timing, Trial
from bench.harness.timing import SWEEP_ROUNDS, Candidate, Replay, Tensors, time_interleaved
from bench.rows.check import check_outputs
from bench.rows.inputs import random_inputs, rotating_inputs
from bench.rows.points import Point

# Enough to compile a kernel, and too brief a launch to move another process's median.
WARM_UP_ROWS = 8


def measure_point(point: Point, contenders: Sequence[str]) -> dict[str, Timing]:
    timings = {name: Timing() for name in contenders}
    candidates = {}
    for name, timing in timings.items():
        try:
            candidates[name] = _prepare(point, name, timing)
        except Exception as error:
            timing.failure = report_failure(f"{point}, {name}", error).reason
    _compete(point, candidates, timings)
    return timings


def _prepare(point: Point, contender: str, timing: Timing) -> list[Candidate]:
    # Imported here so that a contender's compiler loads, and can fail, only where it is used.
    if contender == "torch_compile":
        from bench.rows import torch_peer

        return [torch_peer.tuned(point)]
    if contender == "triton":
        from bench.rows import triton_peer

        return _warm_up(point, triton_peer.candidates(point), timing)
    from bench.rows import schedules

    families = {
        "ours": schedules.default,
        "one_block": schedules.one_block,
        "two_barrier": schedules.two_barrier,
    }
    return _warm_up(point, families[contender](point), timing)


def _warm_up(point: Point, candidates: list[Candidate], timing: Timing) -> list[Candidate]:
    """Compile without holding the GPU. Returns the candidates that ran."""
    settle()
    inputs = random_inputs(point, WARM_UP_ROWS)
    # PyTorch loads its kernels on first use, which is better done before others wait on the lock.
    check_outputs(point, [inputs], {})
    working = []
    for candidate in candidates:
        try:
            with exit_if_hung():
                candidate.call(*inputs)
                torch.cuda.synchronize()
            working.append(candidate)
        except Exception as error:
            _record_failed_trial(point, candidate, timing, error)
    return working


def _record_failed_trial(point: Point, candidate: Candidate, timing: Timing, error: Exception) -> None:
    reason = report_failure(f"{point}, {candidate.config}", error).reason
    timing.sweep.append(Trial(candidate.config, failure=reason))


def _compete(point: Point, candidates: dict[str, list[Candidate]], timings: dict[str, Timing]) -> None:
    try:
        with gpu_lock.held():
            # A call of its own, so that its buffers are gone before the next process takes the GPU.
            _time_and_check(point, candidates, timings)
    except Exception as error:
        reason = report_failure(str(point), error).reason
        for timing in timings.values():
            timing.failure = timing.failure or reason


def _time_and_check(point: Point, candidates: dict[str, list[Candidate]], timings: dict[str, Timing]) -> None:
    input_sets = rotating_inputs(point)
    winners = {name: _fastest(point, candidates[name], input_sets, timings[name]) for name in candidates}
    replays = {}
    for name, winner in winners.items():
        if winner is None:
            continue
        timings[name].config = winner.config
        try:
            replays[name] = Replay(winner.call, input_sets)
        except Exception as error:
            timings[name].failure = report_failure(f"{point}, {name}", error).reason

    samples = dict(zip(replays, time_interleaved(list(replays.values())), strict=True))
    for replay in replays.values():
        replay.replay_over_poison()
    output_sets = {name: replay.output_sets for name, replay in replays.items()}
    for name, verdict in check_outputs(point, input_sets, output_sets).items():
        if isinstance(verdict, Failure):
            timings[name].failure = verdict.reason
        else:
            timings[name].samples_ms, timings[name].errors = samples[name], verdict


def _fastest(
    point: Point, candidates: list[Candidate], input_sets: list[Tensors], timing: Timing
) -> Candidate | None:
    if len(candidates) == 1:
        return candidates[0]
    timed = []
    for candidate in candidates:
        try:
            (samples,) = time_interleaved([Replay(candidate.call, input_sets)], SWEEP_ROUNDS)
        except Exception as error:
            _record_failed_trial(point, candidate, timing, error)
            continue
        ms = statistics.median(samples)
        timing.sweep.append(Trial(candidate.config, ms))
        timed.append((ms, candidate))
    if timed:
        return min(timed, key=lambda entry: entry[0])[1]
    if timing.sweep:
        timing.failure = "no candidate ran"
    return None
