"""Stand-ins for the GPU and the workers, so that a suite's own code runs on the CPU, at tiny sizes."""

import contextlib
import functools
import itertools
import pickle
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from bench.harness.failure import Failure, report_failure
from bench.harness.pool import Pool, nothing
from bench.harness.suite import PEERS
from bench.harness.timing import Call, Calls, Restore, Tensors
from tests.bench import tiny

_clock = itertools.count()
_ON_THE_CPU = ("torch", "compile", "numba", "numpy")


class _InProcess(Pool):
    """Its one worker is this process. Tasks must still pickle."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(0)

    def run_alone(self, function: Any, *arguments: Any) -> Any:
        pickle.loads(pickle.dumps((function, arguments)))
        try:
            return function(*arguments)
        except Exception as error:
            return report_failure("A task", error)

    run_again, dismiss = run_alone, nothing

    def run_all(self, function: Any, items: Any, retry: Any = nothing, *times: float, **more: float) -> Any:
        for item in items:
            while isinstance(result := self.run_alone(function, item), Failure) and retry(item, result):
                pass
            yield item, result


class _Event:
    def __init__(self, enable_timing: bool = False) -> None:
        pass

    def record(self) -> None:
        self.ms = next(_clock)

    def elapsed_time(self, end: "_Event") -> float:
        return float(end.ms - self.ms)


def _ceiling() -> tuple[float, dict[str, list[float]]]:
    return 1.0, {}


def _capture(
    self: Any, call: Call, input_sets: Sequence[Tensors], restore: Restore = nothing, pool: Any = None
) -> None:
    """In place of a graph's `__init__`: it runs the calls once, and a replay writes their outputs again."""
    Calls.__init__(self, call, input_sets, restore)
    Calls.run(self)
    outputs = [output.detach() for each in self.output_sets for output in each]
    copies = [output.clone() for output in outputs]
    self._graph = SimpleNamespace(replay=lambda: list(map(torch.Tensor.copy_, outputs, copies)))


def _convolution_add_relu(x: Any, weight: Any, z: Any, alpha: float, *rest: Any) -> Any:
    return (torch.conv2d(x, weight, *rest) + alpha * z).relu()


@functools.cache
def _start_dynamo() -> None:
    """It makes tables of PyTorch's functions once, and they must have the real ones."""
    import torch._inductor.runtime.triton_heuristics

    torch.compile(lambda x: torch.add(x, 1), backend="eager")(torch.ones(1))


@contextlib.contextmanager
def stand_ins(suite: str) -> Iterator[None]:
    real_compile = torch.compile

    def trace_only(function: Call, *, mode: str | None = None, **options: Any) -> Call:
        return real_compile(function, backend="eager", **options)

    idle = "synchronize empty_cache graph_pool_handle reset_peak_memory_stats set_sync_debug_mode _sleep"
    counters = "memory_allocated max_memory_allocated memory_reserved"
    replaced = {
        **{f"torch.cuda.{name}": nothing for name in idle.split()},
        **{f"torch.cuda.{name}": int for name in counters.split()},
        "torch.cuda.memory_stats": functools.partial(defaultdict, int),
        "torch.cuda.mem_get_info": lambda: (0, 0),
        "torch.cuda.Event": _Event,
        "torch.cuda.Stream": type("Stream", (), {"cuda_stream": 0, "wait_stream": nothing}),
        "torch.cuda.stream": contextlib.nullcontext,
        "torch.cuda.current_stream": nothing,
        "torch.cudnn_convolution_relu": lambda *arguments: torch.conv2d(*arguments).relu(),
        "torch.cudnn_convolution_add_relu": _convolution_add_relu,
        "torch.compile": trace_only,
        "bench.harness.inductor.make_inductor_take_turns": nothing,
        "bench.harness.suite.Suite.device": "cpu",
        "bench.harness.runner.Pool": _InProcess,
        "bench.harness.runner._most_workers": lambda: 1,
        "bench.harness.runner._ceiling": _ceiling,
        "bench.harness.runner.PEERS": {
            name: each if name in _ON_THE_CPU else "absent" for name, each in PEERS.items()
        },
        "bench.harness.ahead.Pool": _InProcess,
        "bench.harness.ahead.binary_of": nothing,
        "bench.harness.wall_clock.WallClock.rounds": 1,
        "bench.harness.timing._CLEARING_BYTES": 4,
        "bench.harness.timing.Replay.__init__": _capture,
        "bench.harness.timing.QUIET_SECONDS": 0,
        "bench.harness.timing.EAGER_ROUNDS": 1,
        "bench.harness.timing._MOST_EAGER_CALLS": 1,
        "bench.harness.timing.REPLAY_BYTES": 1,
        # The watchdogs would end the whole process.
        "faulthandler.dump_traceback_later": nothing,
        "faulthandler.cancel_dump_traceback_later": nothing,
        "signal.alarm": nothing,
        "gc.collect": nothing,
    }
    _start_dynamo()

    with contextlib.ExitStack() as patches:
        patches.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        for name, stand_in in (replaced | getattr(tiny, suite)()).items():
            patches.enter_context(mock.patch(name, stand_in))
        yield
