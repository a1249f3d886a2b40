"""Sweeps one point's choices, and then times the best of each kind in turns."""

import functools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any
from unittest import mock

import torch

from bench.harness.results import Timing
from bench.harness.timing import Call, Calls, Tensors, time_interleaved
from bench.pipelines import peers, results, rivals
from bench.pipelines.points import Point
from bench.pipelines.results import Measured, describe
from credit_numba import ops
from credit_numba.dispatch import libraries
from credit_numba.gpu.device import Device
from credit_numba.ops.pipelined.choose import choose, profile_of
from credit_numba.ops.pipelined.plan import Plan
from credit_numba.ops.pipelined.workload import Choice
from credit_numba.sync import launching

# Of the result's norm. Each rounding to bfloat16 adds about 0.002.
TOLERANCE = 0.01
_ROTATED_BYTES, _MOST_SETS, _SWEPT_SETS = 100 << 20, 96, 16
_SWEEP_REPLAYS = 3
_REST = 2  # before each replay, as a multiple of its length
# Long enough for the host to queue a round of calls behind it.
_HEAD_START_CYCLES = 8_000_000


class WrongResultError(RuntimeError):
    pass


class _Graph(Calls):
    """Unlike `Replay`, it does not empty PyTorch's cache, which would take longer than a trial."""

    def __init__(self, call: Call, input_sets: Sequence[Tensors], pool: Any) -> None:
        super().__init__(call, input_sets)
        call(*input_sets[0])
        self._graph = torch.cuda.CUDAGraph()
        self._graph.capture_begin(pool, capture_error_mode="relaxed")
        super().run()
        self._graph.capture_end()

    def run(self) -> None:
        self._graph.replay()


def random_inputs(point: Point) -> Tensors:
    """Scaled so that every sum is about 1."""
    x, *weights = (torch.randn(shape, device="cuda") for shape in point.shapes)
    return x.bfloat16(), *[(each / math.sqrt(each[0].numel())).bfloat16() for each in weights]


def planned(device: Device, point: Point, choice: Choice, launch: Any = None) -> Call:
    workload, matrices, shape = point.problem
    plan = Plan(device, workload, choice, matrices, launch)

    def call(*inputs: torch.Tensor) -> torch.Tensor:
        y = inputs[0].new_empty(shape)
        *given, result = buffers_of(*inputs, y)
        plan(given, result)
        return y

    return call


def buffers_of(*tensors: torch.Tensor) -> list[Any]:
    return [libraries.describe("a tensor", tensor) for tensor in tensors]


class _Bench:
    def __init__(self, device: Device, point: Point) -> None:
        self._device, self._point, self._profile = device, point, profile_of(device)
        count = min(_MOST_SETS, -(-_ROTATED_BYTES // sum(2 * math.prod(shape) for shape in point.shapes)))
        sets = [random_inputs(point) for _ in range(count)]
        self._sets = sets * 2 if count == 1 else sets
        reference = next(iter(peers.FORMS[point.op].values()))
        self._expected = reference(*(each.double() for each in sets[0]), *point.constants)
        # Graphs share it, and it lasts as long as any of them.
        self._pool = torch.cuda.graph_pool_handle()
        self._keeper = _Graph(lambda *inputs: inputs[0] + 0, sets[:1], self._pool)

    def _error(self, name: str, calls: Calls) -> float:
        calls.replay_over_poison()
        error = float((calls.output_sets[0][0] - self._expected).norm() / self._expected.norm())
        if not error <= TOLERANCE:
            raise WrongResultError(f"{self._point}: {name} is wrong by {error:.3g} of the result's norm")
        return error

    def _quick_ms(self, name: str, call: Call) -> float:
        graph = _Graph(call, self._sets[:_SWEPT_SETS], self._pool)
        self._error(name, graph)
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(_SWEEP_REPLAYS + 1)]
        for mark in marks:
            graph.run()
            mark.record()
        torch.cuda.synchronize()
        return statistics.median(map(torch.cuda.Event.elapsed_time, marks, marks[1:])) / len(
            graph.output_sets
        )

    def _planned(self, choice: Choice, launch: Any = None) -> Call:
        return planned(self._device, self._point, choice, launch)

    def _with_constants(self, form: Call, **options: Any) -> Call:
        return lambda *inputs: form(*inputs, *self._point.constants, **options)

    def _final(self, contenders: Mapping[str, tuple[str, Calls]]) -> dict[str, Timing]:
        samples = time_interleaved([calls for _, calls in contenders.values()])
        return {
            name: Timing({"form": form}, [round(ms, 6) for ms in own], [self._error(name, calls)])
            for (name, (form, calls)), own in zip(contenders.items(), samples, strict=True)
        }

    def measure(self, choices: Sequence[Choice]) -> Measured:
        point, workload = self._point, self._point.problem.workload
        sweep = {choice: self._quick_ms(describe(choice), self._planned(choice)) for choice in choices}
        held = rivals.fixed_tiles(point, self._profile)
        best = {
            name: min((each for each in among if each.link == link), key=sweep.__getitem__)
            for link in results.LINKS
            for name, among in ((link, choices), (results.fixed(link), held))
        }
        best[results.WEIGHTS_LAST] = best[results.fixed("tile")]._replace(loads_weights_first=False)
        calls = {name: (describe(choice), self._planned(choice)) for name, choice in best.items()}
        for name, sync in ((results.AUTO, "auto"), (results.OP_STREAM, "stream")):
            form = describe(choose(workload, sync, self._profile))
            calls[name] = form, self._with_constants(getattr(ops, point.op), sync=sync)
        forms = [(name, self._with_constants(form)) for name, form in peers.FORMS[point.op].items()]
        calls[results.TORCH] = min(forms, key=lambda form: self._quick_ms(*form))
        graphs = {name: (form, _Graph(call, self._sets, self._pool)) for name, (form, call) in calls.items()}
        # Back to back, large products reach the power limit, and equal kernels then differ by 5% or more.
        cycles = int(_REST * sweep[best["stream"]] / 1e3 * len(self._sets) * self._profile.clock_hz)
        for _, graph in graphs.values():
            graph.restore = functools.partial(torch.cuda._sleep, cycles * (not point.side))
        return Measured(self._final(graphs) | self._on_streams(best["row"]), sweep)

    def _on_streams(self, choice: Choice) -> dict[str, Timing]:
        """A graph would run them in stream order, so the host queues them while the GPU is held up."""
        contenders, hold_up = {}, functools.partial(torch.cuda._sleep, _HEAD_START_CYCLES)
        with mock.patch.object(launching, "_fit_in_one_wave", wraps=launching._fit_in_one_wave) as fits:
            call = self._planned(choice, "streams")
        contenders[results.STREAMS] = describe(choice), Calls(call, self._sets[:8], hold_up)
        if launching._fit_in_one_wave(*fits.call_args.args):
            with mock.patch.object(launching, "_fit_in_one_wave", return_value=False):
                call = self._planned(choice, "streams")
            contenders[results.WAIT_KERNEL] = describe(choice), Calls(call, self._sets[:8], hold_up)
        return self._final(contenders)


def measure(device: Device, point: Point, choices: Sequence[Choice]) -> Measured:
    with torch.cuda.stream(_stream()), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        return _Bench(device, point).measure(choices)


_stream = functools.cache(lambda: torch.cuda.Stream())
