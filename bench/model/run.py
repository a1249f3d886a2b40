"""A whole run, part by part."""

import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from bench.harness.ceiling import measure_ceiling
from bench.harness.environment import describe_environment
from bench.harness.failure import report_failure
from bench.harness.gpu_lock import exit_if_hung
from bench.model import kernels, points, softmax, traffic
from bench.model.points import Point
from bench.model.results import Results, save
from bench.model.sweep import sweep
from credit_numba.cost.calibrate import Bench
from credit_numba.gpu.device import open_device
from credit_numba.gpu.timing import stopwatch
from credit_numba.rowwise.explain.crossover import paper_variants, rates_of
from credit_numba.rowwise.runtime.plan import target_of
from credit_numba.rowwise.targets.cuda.schedule.memory import shared_bytes

# Taken from the driver once, since kernels are slow for a while after memory is returned to it.
_ARENA_BYTES = 10 << 30


class Run:
    def __init__(self, results: Results) -> None:
        self._results, self._started = results, time.perf_counter()
        self._device = open_device(0)
        self._target = target_of(self._device)

    def measure(self, parts: Sequence[str], path: Path) -> bool:
        """Saves after each part. Returns whether all of them ran."""
        measures: dict[str, Callable[[], None]] = {
            "fit": self._fit,
            "held-out": lambda: self._sweep(points.HELD_OUT),
            "softmax": self._softmax,
            "traffic": self._traffic,
        }
        all_ran = True
        for part in parts:
            self._progress(part)
            try:
                measures[part]()
            except Exception as error:
                report_failure(part, error)
                all_ran = False
            self._results.environments[part] = describe_environment()
            save(self._results, path)
        self._progress("done")
        return all_ran

    def _progress(self, message: str) -> None:
        print(f"[{time.perf_counter() - self._started:5.1f} s] {message}", flush=True)

    def _sweep(self, swept: Sequence[Point]) -> None:
        self._progress(f"compiled {kernels.preload(swept, self._target)} kernels")
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream), stopwatch(self._device, stream.cuda_stream) as watch:
            torch.empty(_ARENA_BYTES, dtype=torch.uint8, device="cuda")
            for number, point in enumerate(swept, 1):
                with exit_if_hung():
                    result = self._results.sweeps[point] = sweep(point, self._target, watch)
                wrong = f", WRONG: {result.wrong}" if result.wrong else ""
                self._progress(f"{number}/{len(swept)} {point}: {len(result.seconds)} schedules{wrong}")

    def _fit(self) -> None:
        self._sweep(points.FIT)
        self._results.rates = rates_of(self._target.costs.profile)
        with stopwatch(self._device) as watch:
            bench = Bench(self._device, watch)
            for point in points.PAPER:
                problem = point.plan(self._target).problem
                barriers = 2 * len(problem.program.stages)
                twin = bench.control_seconds(point.rows, 1, 0, barriers)
                self._results.controls[point] = {
                    size: bench.control_seconds(
                        point.rows, size, shared_bytes(variant, (point.width,)), barriers
                    )
                    - twin
                    for size, variant in paper_variants(
                        problem, self._target.costs.profile, self._target.limits
                    ).items()
                }

    def _softmax(self) -> None:
        ceiling = 1e9 * measure_ceiling().gb_per_s
        for point in (*points.SOFTMAX_GIBIBYTE, *points.SOFTMAX_HUGE):
            self._results.softmax[point] = softmax.measure(point, ceiling)

    def _traffic(self) -> None:
        if not shutil.which("ncu"):
            raise RuntimeError("Nsight Compute's ncu is not on the PATH")
        self._results.traffic = traffic.measure()
