"""Timing by CUDA-graph replay, which leaves every contender's host time out, and in an eager loop."""

import functools
import itertools
import math
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

Tensors = tuple[torch.Tensor, ...]
Call = Callable[..., Any]
Restore = Callable[[], None]
_Events = tuple[torch.cuda.Event, torch.cuda.Event]

SWEEP_ROUNDS = 3
FINAL_ROUNDS = 11
# Our losses take two calls to settle on an upstream gradient, after a contender that passed them others.
WARM_UP_CALLS = 2
# For tens of milliseconds after gigabytes are freed, kernels get some 15% less bandwidth.
QUIET_SECONDS = 0.2
# A replay moves at least what the ceiling's does: some forty times an H100's L2 cache.
REPLAY_BYTES = 2 << 30
_CLEARING_BYTES = 128 << 20
EAGER_ROUNDS = 7
# A round lasts about this long. With more calls the launch queue could fill, and the host would wait.
_EAGER_ROUND_MS, _LEAST_EAGER_CALLS, _MOST_EAGER_CALLS = 15, 3, 40


class Calls:
    """One call per input set, queued by the host. Keeping every output alive gives each its own address.

    `restore` puts back the inputs that the call writes over. It runs outside the timings.
    """

    def __init__(self, call: Call, input_sets: Sequence[Tensors], restore: Restore = lambda: None) -> None:
        self._call, self._input_sets, self.restore = call, input_sets, restore
        self.output_sets: list[Tensors] = []

    def run(self) -> None:
        self.output_sets = []  # first, so that the new outputs reuse their memory
        self.output_sets = [as_tuple(self._call(*inputs)) for inputs in self._input_sets]

    def replay_over_poison(self) -> None:
        """Leave in `output_sets` only what one run writes."""
        for outputs in self.output_sets:
            poison(outputs)
        self.restore()
        self.run()


class Replay(Calls):
    """The calls as a graph. Graphs that share a memory `pool` may write over each other's outputs."""

    def __init__(
        self, call: Call, input_sets: Sequence[Tensors], restore: Restore = lambda: None, pool: Any = None
    ) -> None:
        super().__init__(call, input_sets, restore)
        call(*input_sets[0])
        self._graph = torch.cuda.CUDAGraph()
        self._capture(pool)

    def _capture(self, pool: Any) -> None:
        # The outer context restores the stream, which a failed capture does not. Relaxed mode
        # keeps the garbage collection of an earlier graph from invalidating this capture.
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(self._graph, pool=pool, capture_error_mode="relaxed"),
        ):
            super().run()

    def run(self) -> None:
        self._graph.replay()


@functools.cache
def _unrelated(device: str) -> torch.Tensor:
    return torch.ones(_CLEARING_BYTES // 4, device=device)


def rest(device: str, cycles: int = 0) -> None:
    """Clear L2, and then idle to stay under the power limit.

    Loads that L2 evicts first would otherwise leave, and then hit, the lines of an earlier replay.
    """
    _unrelated(device).sum()
    torch.cuda._sleep(cycles)


def synchronises(call: Call, inputs: Tensors) -> bool:
    """Whether the call makes the host wait for the GPU, which a graph cannot record."""
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
        try:
            call(*inputs)
        except RuntimeError as error:
            if "synchronizing CUDA operation" not in str(error):
                raise
            return True
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return False


def poison(outputs: Tensors) -> None:
    for output in outputs:
        output.detach().fill_(float("nan") if output.is_floating_point() else torch.iinfo(output.dtype).min)


def as_tuple(result: Any) -> Tensors:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def time_interleaved(replays: Sequence[Calls], rounds: int = FINAL_ROUNDS) -> list[list[float]]:
    """Milliseconds per call, for each replay and round. Taking turns spreads any drift over all."""
    events: list[list[_Events]] = [[] for _ in replays]
    torch.cuda.synchronize()
    time.sleep(QUIET_SECONDS * rounds / FINAL_ROUNDS)
    for _ in range(rounds):
        for replay, pairs in zip(replays, events, strict=True):
            # The untimed replay warms up, displaces the previous contender's cache lines,
            # and keeps the GPU busy while the host queues the timed one.
            for _ in range(math.ceil(WARM_UP_CALLS / max(1, len(replay.output_sets)))):
                replay.restore()
                replay.run()
            pairs.append(_between_events(replay))
    return list(map(_ms_per_call, replays, events))


def time_briefly(replay: Calls, rounds: int) -> list[float]:
    """The same for one replay of a long sweep, with no pause and one warm-up."""
    return _ms_per_call(replay, [_between_events(replay) for _ in range(rounds + 1)][1:])


def _between_events(replay: Calls) -> _Events:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    replay.restore()
    start.record()
    replay.run()
    end.record()
    return start, end


def _ms_per_call(replay: Calls, pairs: list[_Events]) -> list[float]:
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / len(replay.output_sets) for start, end in pairs]


def time_eagerly(call: Call, input_sets: Sequence[Tensors], ms: float) -> tuple[float, float]:
    """One round's wall time and host time, in milliseconds per call. `ms` is about what a call takes."""
    count = min(_MOST_EAGER_CALLS, max(_LEAST_EAGER_CALLS, round(_EAGER_ROUND_MS / ms)))
    inputs = itertools.cycle(input_sets)
    for _ in range(WARM_UP_CALLS):
        call(*next(inputs))
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(count):
        call(*next(inputs))
    queued = time.perf_counter()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) * 1e3 / count, (queued - started) * 1e3 / count
