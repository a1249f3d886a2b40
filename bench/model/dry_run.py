"""What stands in for the driver's stopwatch and for Nsight Compute in a dry run."""

import contextlib
from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch

from bench.harness.timing import as_tuple
from bench.model import points, traffic
from bench.model.functions import FUNCTIONS
from credit_numba.cost.calibrate import Bench
from credit_numba.gpu.timing import Stopwatch


def _stopwatch(*arguments: Any) -> Any:
    watch = mock.create_autospec(Stopwatch, instance=True)
    watch.replay.side_effect = lambda graph: graph()
    watch.median_seconds.side_effect = lambda graphs, rounds: [1e-3] * len(graphs)
    return watch


def _bench(device: Any, watch: Any) -> Any:
    bench = mock.create_autospec(Bench, instance=True)
    bench.control_seconds.return_value = 1e-5
    return bench


def _record(watch: Any, plan: Any, arguments: Any, sets: Sequence[Any], scratch: Any) -> Any:
    """The swept function, on the CPU."""
    op, tensors = FUNCTIONS[plan.source_of.__self__.name].op, [buffer.owner for buffer in sets[-1]]
    given = dict(zip(plan.compilation.input_names, tensors, strict=False))
    return lambda: list(map(torch.Tensor.copy_, tensors[len(given) :], as_tuple(op(**given))))


STAND_INS = {
    "bench.model.suite.open_device": lambda ordinal: None,
    "bench.model.suite.stopwatch": lambda device: contextlib.nullcontext(),
    "bench.model.suite.Bench": _bench,
    "bench.model.sweep.Stopwatch": _stopwatch,
    "bench.model.sweep._ARENA_BYTES": 0,
    "bench.model.sweep._registers": lambda plan: 32,
    "bench.model.sweep.tuning.record": _record,
    "bench.model.traffic.measure": lambda: {
        point.function: dict.fromkeys(traffic.SCHEDULES, 1) for point in points.TRAFFIC
    },
}
