"""Softmax through its public call, with the default schedule, timed as `bench rows` times its contenders."""

import statistics

import torch

from bench.harness.inductor import MODE
from bench.harness.timing import REPLAY_BYTES, Call, Replay, time_interleaved
from bench.model.functions import FUNCTIONS
from bench.model.points import SOFTMAX_HUGE, Point
from bench.model.sweep import Checker, inputs_of


def _softmax(x: torch.Tensor) -> torch.Tensor:
    return torch.softmax(x, -1)


def measure(point: Point, ceiling_bytes_per_second: float) -> dict[str, float]:
    least_bytes = 8 * point.rows * point.width
    input_sets = [inputs_of(point) for _ in range(max(2, REPLAY_BYTES // least_bytes))]
    calls: dict[str, Call] = {"ours": FUNCTIONS["softmax"].op}
    if point in SOFTMAX_HUGE:
        calls["torch.compile"] = torch.compile(_softmax, mode=MODE, dynamic=False, fullgraph=True)
        calls["eager"] = _softmax
    replays = [Replay(call, input_sets) for call in calls.values()]
    seconds = [statistics.median(samples) / 1e3 for samples in time_interleaved(replays)]
    checker = Checker(point, input_sets[-1])
    for name, replay in zip(calls, replays, strict=True):
        replay.replay_over_poison()
        if not checker.excess(replay.output_sets[-1]) <= 1 and name != "eager":
            raise RuntimeError(f"{name} gives a wrong answer at {point}")
    return dict(zip(calls, seconds, strict=True)) | {"ceiling": least_bytes / ceiling_bytes_per_second}
