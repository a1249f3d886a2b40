"""Timing by CUDA-graph replay, which leaves every contender's host time out."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

Tensors = tuple[torch.Tensor, ...]
Call = Callable[..., Any]

SWEEP_ROUNDS = 3
FINAL_ROUNDS = 11
# For tens of milliseconds after gigabytes are freed, kernels get some 15% less bandwidth.
QUIET_SECONDS = 0.2


@dataclass(frozen=True)
class Candidate:
    """One way to do a job, and the settings that describe it in the results."""

    config: dict[str, Any]
    call: Call


class Replay:
    """A graph of one call per input set. Keeping every output alive gives each its own address."""

    def __init__(self, call: Call, input_sets: Sequence[Tensors]) -> None:
        self._input_sets = input_sets
        call(*input_sets[0])
        self.graph = torch.cuda.CUDAGraph()
        # The outer context restores the stream, which a failed capture does not. Relaxed mode
        # keeps the garbage collection of an earlier graph from invalidating this capture.
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(self.graph, capture_error_mode="relaxed"),
        ):
            results = [call(*inputs) for inputs in input_sets]
        self.output_sets = [_as_tuple(result) for result in results]

    def replay_over_poison(self) -> None:
        """Leave in `output_sets` only what one replay writes."""
        for outputs in self.output_sets:
            poison(outputs)
        self.graph.replay()


def poison(outputs: Tensors) -> None:
    for output in outputs:
        output.fill_(float("nan") if output.is_floating_point() else torch.iinfo(output.dtype).min)


def _as_tuple(result: Any) -> Tensors:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def time_interleaved(replays: Sequence[Replay], rounds: int = FINAL_ROUNDS) -> list[list[float]]:
    """Milliseconds per call, for each replay and round. Taking turns spreads any drift over all."""
    events: list[list[tuple[torch.cuda.Event, torch.cuda.Event]]] = [[] for _ in replays]
    torch.cuda.synchronize()
    time.sleep(QUIET_SECONDS * rounds / FINAL_ROUNDS)
    for _ in range(rounds):
        for replay, pairs in zip(replays, events, strict=True):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            # The untimed replay warms up, displaces the previous contender's cache lines,
            # and keeps the GPU busy while the host queues the timed one.
            replay.graph.replay()
            start.record()
            replay.graph.replay()
            end.record()
            pairs.append((start, end))
    torch.cuda.synchronize()
    return [
        [start.elapsed_time(end) / len(replay.output_sets) for start, end in pairs]
        for replay, pairs in zip(replays, events, strict=True)
    ]
