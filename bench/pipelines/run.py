"""A whole run, and the timeline that the manual shows."""

from collections.abc import Sequence
from pathlib import Path

import torch

from bench.harness.environment import describe_environment
from bench.harness.startup import CannotRunError, progress_printer, require_gpu
from bench.pipelines import measure, results, rivals
from bench.pipelines.points import Point
from bench.pipelines.precompile import precompile
from credit_numba.gpu.device import Device, open_device
from credit_numba.ops.pipelined.choose import profile_of
from credit_numba.ops.pipelined.plan import Plan
from credit_numba.ops.pipelined.workload import Choice

_PICTURED, _PICTURED_BAND = Point("mlp", 1536), 768


def run(points: Sequence[Point], folder: Path) -> results.Results:
    require_gpu()
    progress, device = progress_printer(), open_device(0)
    if not device.limits.has_clusters:
        raise CannotRunError(f"dependent launch needs sm_90 or later, and the GPU is {device.limits.arch}")
    profile, found = profile_of(device), results.Results(describe_environment(), {})
    choices = {point: rivals.any_tiles(point, profile) for point in points}
    wanted = [(point, choice) for point in points for choice in choices[point]]
    for point in points:
        wanted.append((point, rivals.fixed_tiles(point, profile)[-1]._replace(loads_weights_first=False)))
    progress(f"{precompile(wanted, device.limits)} kernels compiled")
    _draw_timeline(device, folder / "pipelines.png")
    for point in points:
        found.points[point] = measure.measure(device, point, choices[point])
        results.save(found, folder / "pipelines.json")
        progress(f"{point.op} {point.name}: {len(choices[point])} choices")
    return found


def _draw_timeline(device: Device, path: Path) -> None:
    tiling, (workload, matrices, shape) = (
        rivals.fixed_tiling(_PICTURED, profile_of(device)),
        _PICTURED.problem,
    )
    plan = Plan(device, workload, Choice(tiling, tiling, _PICTURED_BAND, "row"), matrices)
    y = torch.empty(shape, dtype=torch.bfloat16, device="cuda")
    *given, result = measure.buffers_of(*measure.random_inputs(_PICTURED), y)
    plan(given, result)
    plan.trace(given, result).plot(path)
