"""One job, or one compilation, in a worker of its own."""

import functools
import importlib.util
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

import credit_numba as credit
from bench.harness.gpu_lock import gpu_lock, nobody_warming_up, warming_up
from bench.harness.inductor import MODE, make_inductor_take_turns
from bench.harness.timing import Calls, Replay, Tensors, time_interleaved
from bench.language.jobs import COMPILED, JOBS, Job
from bench.language.results import Measured

_ROUNDS, _EAGER_CALLS, _CHECKED_ROWS = 5, 10, 256
_CALLS_PER_REPLAY = 2
_COMPILED_SHAPE = (4096, 4096)


def _through_cupy(job: Job, *inputs: torch.Tensor) -> torch.Tensor:
    import cupy

    assert job.cupy is not None
    return torch.from_dlpack(job.cupy(cupy, *map(cupy.from_dlpack, inputs)))


def _worst_error(job: Job, inputs: Tensors, outputs: Tensors) -> float:
    """Against float64, as a share of the largest element of its result in its run of rows."""
    errors = []
    for first in range(0, job.shape[0], _CHECKED_ROWS):
        rows = slice(first, first + _CHECKED_ROWS)
        exact = (job.exact or job.torch)(
            *[(each[rows] if each.ndim > 1 else each).double() for each in inputs]
        )
        for output, wanted in zip(outputs, exact if isinstance(exact, tuple) else (exact,), strict=True):
            errors.append((output[rows].double() - wanted).abs().max() / wanted.abs().max())
    return torch.stack(errors).nan_to_num(torch.finfo(torch.float32).max).max().item()


def _eager_ms(call: Callable[..., Any], inputs: Tensors) -> float:
    call(*inputs)
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(_EAGER_CALLS):
        call(*inputs)
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start) / _EAGER_CALLS


def measure_job(number: int) -> Measured:
    job = JOBS[number]
    make_inductor_take_turns()
    ours = credit.rowwise(job.row)
    calls = {
        "ours": ours,
        "torch.compile": torch.compile(job.torch, mode=MODE, dynamic=False),
        "PyTorch": job.torch,
    }
    with warming_up():
        inputs = job.inputs()
        ours(*inputs)
    with gpu_lock.held():
        calls["torch.compile"](*inputs)
    with nobody_warming_up(), gpu_lock.held():
        timed: dict[str, Calls] = {
            name: Replay(call, [inputs] * _CALLS_PER_REPLAY) for name, call in calls.items()
        }
        if job.cupy and importlib.util.find_spec("cupy"):
            timed["CuPy"] = Calls(functools.partial(_through_cupy, job), [inputs])
        samples = time_interleaved(list(timed.values()), _ROUNDS)
        timed["ours"].replay_over_poison()
        outputs = timed["ours"].output_sets[0]
        error = _worst_error(job, inputs, outputs)
        return Measured(
            job.name,
            list(job.shape),
            sum(each.nbytes for each in (*inputs, *outputs)),
            dict(zip(timed, map(statistics.median, samples), strict=True)),
            _eager_ms(ours, inputs),
            error,
            error <= job.tolerance,
            repr(ours.schedule(*inputs)),
        )


def first_call_seconds(name: str) -> float:
    """With an empty cache, in a process that has compiled nothing."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, CREDIT_NUMBA_CACHE=folder):
        x = torch.randn(_COMPILED_SHAPE, device="cuda")
        torch.cuda.synchronize()
        start = time.perf_counter()
        credit.rowwise(COMPILED[name])(x)
        torch.cuda.synchronize()
        return time.perf_counter() - start
