"""Sweeps one point's choices, and then times the best of each kind in turns."""

import functools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any
from unittest import mock

import torch

from bench.harness import timing
from bench.harness.contest import WrongAnswerError
from bench.harness.pool import nothing
from bench.harness.results import Record, library_of, variant_of
from bench.harness.timing import Call, Calls, Replay, Tensors, time_interleaved
from bench.pipelines import peers, rivals
from bench.pipelines.points import Point, spelled
from bench.rows.check import error_of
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


class _Graph(Replay):
    def _capture(self, pool: Any) -> None:
        """On the current stream, and without emptying PyTorch's cache, which takes longer than a trial."""
        self._graph.capture_begin(pool, capture_error_mode="relaxed")
        Calls.run(self)
        self._graph.capture_end()


def random_inputs(point: Point, device: str) -> Tensors:
    """Scaled so that every sum is about 1."""
    x, *weights = (torch.randn(shape, device=device) for shape in point.shapes)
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


class Bench:
    def __init__(self, device: Device, point: Point, torch_device: str) -> None:
        self._device, self._point, self._profile = device, point, profile_of(device)
        count = min(_MOST_SETS, -(-_ROTATED_BYTES // sum(2 * math.prod(shape) for shape in point.shapes)))
        self._sets = sets = [random_inputs(point, torch_device) for _ in range(max(2, count))]
        # Convolutions stay far under the power limit, and leave L2 to its usual policy.
        self._rest = nothing if point.side else functools.partial(timing.rest, torch_device)
        reference = next(iter(peers.FORMS[point.op].values()))
        self._expected = reference(*(each.double() for each in sets[0]), *point.constants)
        # Graphs share it, and it lasts as long as any of them.
        self._pool = torch.cuda.graph_pool_handle()
        self._keeper = _Graph(lambda *inputs: inputs[0] + 0, sets[:1], pool=self._pool)

    def _error(self, name: str, calls: Calls) -> float:
        calls.replay_over_poison()
        error = float(error_of(calls.output_sets[0][0], self._expected))
        if not error <= TOLERANCE:
            raise WrongAnswerError(f"{name} is wrong by {error:.3g} of the result's norm")
        return error

    def _quick_ms(self, name: str, call: Call) -> float:
        graph = _Graph(call, self._sets[:_SWEPT_SETS], self._rest, self._pool)
        self._error(name, graph)
        return statistics.median(timing.time_briefly(graph, _SWEEP_REPLAYS))

    def _planned(self, choice: Choice, launch: Any = None) -> Call:
        return planned(self._device, self._point, choice, launch)

    def _with_constants(self, form: Call, **options: Any) -> Call:
        return lambda *inputs: form(*inputs, *self._point.constants, **options)

    def _final(self, contenders: Mapping[str, tuple[str, Calls]]) -> dict[str, Record]:
        samples = time_interleaved([calls for _, calls in contenders.values()])
        return {
            name: Record(
                self._point.name,
                name,
                {"ms": [round(ms, 6) for ms in own]},
                form,
                errors={"y": self._error(name, calls)},
            )
            for (name, (form, calls)), own in zip(contenders.items(), samples, strict=True)
        }

    def measure(self, names: Sequence[str], choices: Sequence[Choice]) -> dict[str, Record]:
        sweep = {choice: self._quick_ms(spelled(choice), self._planned(choice)) for choice in choices}

        def best(link: str, among: Sequence[Choice] = choices) -> Choice:
            return min((each for each in among if each.link == link), key=sweep.__getitem__)

        def form_of(name: str) -> tuple[str, Call]:
            point, library, variant = self._point, library_of(name), variant_of(name)
            if library == "torch":
                forms = [(title, self._with_constants(form)) for title, form in peers.FORMS[point.op].items()]
                return min(forms, key=lambda form: self._quick_ms(*form))
            if library == "ours":
                sync: Any = variant or "auto"
                choice = choose(point.problem.workload, sync, self._profile)
                return spelled(choice), self._with_constants(point.call, sync=sync)
            among = choices if library == "best" else rivals.fixed_tiles(point, self._profile)
            is_last = variant == "weights_last"
            choice = best("tile" if is_last else variant, among)._replace(loads_weights_first=not is_last)
            return spelled(choice), self._planned(choice)

        calls = {name: form_of(name) for name in names if library_of(name) != "streams"}
        # Back to back, large products reach the power limit, and equal kernels then differ by 5% or more.
        cycles = int(_REST * sweep[best("stream")] / 1e3 * len(self._sets) * self._profile.clock_hz)
        rest = functools.partial(self._rest, cycles)
        graphs = {n: (form, _Graph(call, self._sets, rest, self._pool)) for n, (form, call) in calls.items()}
        records = self._final(graphs) | (self._on_streams(best("row")) if len(calls) < len(names) else {})
        for choice, ms in sweep.items():
            if record := records.get(f"best:{choice.link}"):
                record.sweep[spelled(choice)] = round(ms, 6)
        return records

    def _on_streams(self, choice: Choice) -> dict[str, Record]:
        """A graph would run them in stream order, so the host queues them while the GPU is held up."""
        contenders, hold_up = {}, functools.partial(torch.cuda._sleep, _HEAD_START_CYCLES)
        with mock.patch.object(launching, "_fit_in_one_wave", wraps=launching._fit_in_one_wave) as fits:
            call = self._planned(choice, "streams")
        contenders["streams"] = spelled(choice), Calls(call, self._sets[:8], hold_up)
        if fits.called and launching._fit_in_one_wave(*fits.call_args.args):
            with mock.patch.object(launching, "_fit_in_one_wave", return_value=False):
                call = self._planned(choice, "streams")
            contenders["streams:wait_kernel"] = spelled(choice), Calls(call, self._sets[:8], hold_up)
        return self._final(contenders)
