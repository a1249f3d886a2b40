"""`credit demo`: the six ops as clustered kernels, checked against float64 NumPy, and timed on a GPU."""

import argparse
from typing import Any

import numpy as np
from numba import cuda

from credit_numba import ops
from credit_numba.cli.progress import working
from credit_numba.gpu import driver
from credit_numba.gpu.device import open_device
from credit_numba.gpu.timing import stopwatch
from credit_numba.ops.references import WORKLOADS, reference, sample_arguments
from credit_numba.rowwise.decorator import rowwise
from credit_numba.rowwise.runtime.op_impl import impl
from credit_numba.rowwise.schedule import Schedule
from credit_numba.sim import simulate

TOLERANCE = 1e-5
_SIMULATED_SHAPE = (2, 1001)  # the second row starts misaligned
_SIMULATED_SCHEDULE = Schedule(cluster=4, threads=32)
_CHECKED_SHAPE = (4, 65536)
_TIMED_ROWS = 1024
_CALLS, _ROUNDS = 5, 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    if driver.device_count():
        gpu = open_device(driver.current_device())
        print(f"{gpu.name}: float32 rows of width {_CHECKED_SHAPE[1]:,}, timed on {_TIMED_ROWS:,} rows")
        with working("timing a streaming kernel"):
            _, ceiling = _speed(_negate, [np.ones(_CHECKED_SHAPE, np.float32)])
        print(f"A streaming kernel moves {ceiling:,.0f} GB/s.\n")
        passed = [_show(name, _CHECKED_SHAPE, None, ceiling) for name in WORKLOADS]
    else:
        print("No CUDA GPU: the kernels run in the simulator, with its race checks on.")
        print(f"{_SIMULATED_SHAPE[0]} float32 rows of width {_SIMULATED_SHAPE[1]:,}\n")
        with simulate():
            passed = [_show(name, _SIMULATED_SHAPE, _SIMULATED_SCHEDULE, None) for name in WORKLOADS]
    print(f"\n{sum(passed)} of {len(passed)} ops match float64 NumPy, within {TOLERANCE:g} in norm.")
    return 0 if all(passed) else 1


@rowwise
def _negate(x: Any) -> Any:
    return -x


def _show(name: str, shape: tuple[int, int], schedule: Schedule | None, ceiling: float | None) -> bool:
    op, arguments = getattr(ops, name), sample_arguments(name, shape, np.float32)
    with working(f"checking {name}"):
        used = op.schedule(*arguments, schedule=schedule)
        results = _as_tuple(op(*arguments, schedule=schedule))
    error = np.max(list(map(_error, results, reference(name, *arguments))))
    passed = bool(error <= TOLERANCE)
    line = f"{name:27} {used.cluster:2} blocks x {used.threads:3} threads  error {error:.1e}  "
    line += "ok" if passed else "WRONG"
    if ceiling is not None:
        with working(f"timing {name}"):
            milliseconds, speed = _speed(op, arguments)
        line += f"  {milliseconds:6.3f} ms  {speed:6,.0f} GB/s ({speed / ceiling:.0%})"
    print(line, flush=True)
    return passed


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _error(result: np.ndarray, expected: np.ndarray) -> float:
    difference = np.abs(result - expected)
    if result.dtype == np.int8:  # the reference is not rounded, so half a step is exact
        difference = np.maximum(difference - 0.5, 0)
    return float(np.linalg.norm(difference) / np.linalg.norm(expected))


def _speed(op: Any, checked: Any) -> tuple[float, float]:
    """Milliseconds per call, and GB/s of the arguments and results, on far more rows than the cache holds."""
    repeats, stream = _TIMED_ROWS // _CHECKED_SHAPE[0], cuda.stream()
    tall = [np.concatenate([each] * repeats) if len(each) == _CHECKED_SHAPE[0] else each for each in checked]
    arrays = [cuda.to_device(each, stream) for each in tall]
    # Numba allocates each result from the driver, which takes longer than the kernel.
    pending = impl(op).start(impl(op).bind(tuple(arrays), {})[0], None, None)

    def enqueue(_stream: int) -> None:
        for _ in range(_CALLS):
            pending.launch()

    with stopwatch(open_device(driver.current_device()), int(stream)) as watch:
        (seconds,) = watch.median_seconds([watch.record(enqueue)], _ROUNDS)
    nbytes = sum(array.nbytes for array in (*arrays, *(result.owner for result in pending.results)))
    return seconds / _CALLS * 1e3, nbytes * _CALLS / seconds / 1e9
