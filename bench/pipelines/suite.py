"""cuSync's workloads."""

import contextlib
import functools
import random
from collections.abc import Iterator, Sequence

import torch

from bench.harness.ahead import compile_ahead
from bench.harness.gpu_lock import exit_if_hung
from bench.harness.results import Record, library_of, variant_of
from bench.harness.suite import CannotRunError, Sharing, Suite, Task
from bench.pipelines import measure, rivals
from bench.pipelines.points import (
    CONTENDERS,
    FITTED,
    OTHERS_CONTENDERS,
    POINTS,
    UNFITTED,
    Point,
)
from credit_numba.gpu.device import open_device
from credit_numba.ops.pipelined.choose import choose, profile_of
from credit_numba.ops.pipelined.plan import Plan
from credit_numba.ops.pipelined.workload import Choice

_PICTURED, _PICTURED_BAND = Point("mlp", 1536), 768
_LINK_NEEDED = {"streams": "row", "streams:wait_kernel": "row", "fixed:weights_last": "tile"}


class Pipelines(Suite):
    """Time cuSync's workloads under each policy, beside stream order, dependent launch and PyTorch.

    The points under `unfitted` judge sync="auto" on shapes that its model was not fitted to.
    """

    sharing = Sharing.ONE_PROCESS

    def points(self) -> Sequence[Point]:
        return POINTS + FITTED + UNFITTED

    def contenders(self, point: Point) -> Sequence[str]:
        if point.op == "gated_mlp":
            return [name for name in CONTENDERS if library_of(name) in ("ours", "torch", "best")]
        return OTHERS_CONTENDERS if point.width else CONTENDERS

    @contextlib.contextmanager
    def session(self, tasks: Sequence[Task], until: float) -> Iterator[None]:
        self._device = device = open_device(0)
        if not device.limits.has_clusters:
            raise CannotRunError(
                f"dependent launch needs sm_90 or later, and the GPU is {device.limits.arch}"
            )
        jobs = [(task.point, choice) for task in tasks for choice in self._to_compile(task)]
        # Neighbours share kernels, which several workers would compile at once.
        random.Random(0).shuffle(jobs)
        kernels_of = functools.partial(rivals.kernels_of, device.limits)
        compile_ahead(kernels_of, jobs, device.limits.target, until)
        if any(task.point == _PICTURED for task in tasks):
            self._draw_timeline()
        with torch.cuda.stream(torch.cuda.Stream()), torch.backends.cudnn.flags(enabled=True, benchmark=True):
            yield

    def measure(self, task: Task) -> list[Record]:
        with exit_if_hung():
            bench = measure.Bench(self._device, task.point, self.device)
            found = bench.measure(task.contenders, self._choices(task))
        return [found.get(name, empty) for name, empty in task.records().items()]

    def _choices(self, task: Task) -> list[Choice]:
        """Stream order is always swept, since its time sets the rests."""
        links = {"stream", *(_LINK_NEEDED.get(name, variant_of(name)) for name in task.contenders)}
        return [each for each in rivals.any_tiles(task.point, profile_of(self._device)) if each.link in links]

    def _to_compile(self, task: Task) -> list[Choice]:
        profile = profile_of(self._device)
        choices = [*self._choices(task), choose(task.point.problem.workload, "auto", profile)]
        last = rivals.fixed_tiles(task.point, profile)[-1]._replace(loads_weights_first=False)
        return choices + [last] * ("fixed:weights_last" in task.contenders)

    def _draw_timeline(self) -> None:
        tiling = rivals.fixed_tiling(_PICTURED, profile_of(self._device))
        workload, matrices, shape = _PICTURED.problem
        plan = Plan(self._device, workload, Choice(tiling, tiling, _PICTURED_BAND, "row"), matrices)
        y = torch.empty(shape, dtype=torch.bfloat16, device=self.device)
        *given, result = measure.buffers_of(*measure.random_inputs(_PICTURED, self.device), y)
        plan(given, result)
        plan.trace(given, result).plot(self.folder / "pipelines.png")
