"""The saved timings that the chooser is fitted to, beside their features. No held-out point is read."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.harness.results import Results, load
from bench.harness.schedules import parsed
from bench.harness.suite import CannotRunError
from bench.model import column_sums, points
from credit_numba import Schedule
from credit_numba.cost import devices, model
from credit_numba.cost.profile import Profile
from credit_numba.kernel.backend import SOFT_REGISTER_LIMIT
from credit_numba.kernel.limits import REGISTERS_PER_BLOCK
from credit_numba.rowwise.runtime.plan import Plan, Target
from credit_numba.rowwise.targets.cuda.schedule.choose import options

_SLOWEST = 2.5  # times the best. Slower schedules teach little, and would take most of the time.


class Sweep(NamedTuple):
    """One point on one GPU. The columns have an entry for each timed schedule."""

    name: str
    function: str
    profile: Profile
    features: Any
    seconds: np.ndarray


def sweeps_in(folder: Path) -> dict[str, list[Sweep]]:
    """By the kind of model. Other GPUs' results are in subfolders."""
    sweeps = [
        sweep
        for suite in ("model", "sums")
        for path in (folder / f"{suite}.json", *sorted(folder.glob(f"*/{suite}.json")))
        if path.exists()
        for sweep in _sweeps_of(load(path, suite))
        if len(sweep.seconds)
    ]
    kinds = {
        kind: [each for each in sweeps if model.kind_of(each.features) == kind]
        for kind in model.WEIGHTS_PATHS
    }
    if lacking := [kind for kind in kinds if not kinds[kind]]:
        raise CannotRunError(
            f"{folder} has no sweep of {lacking[0]}; run `python -m bench model --points fit`"
        )
    return kinds


def _sweeps_of(results: Results) -> Iterator[Sweep]:
    if not devices.shipped_for(str(results.card)):
        raise CannotRunError(f"a fit needs a shipped profile of each GPU, and {results.card} has none")
    target = points.target_for(str(results.card))
    for job in column_sums.FIT if results.suite == "sums" else ():
        if seconds := column_sums.seconds_at(results, job):
            yield _sweep(job.name, job.op, column_sums.plan_of(job), target, seconds, {})
    for part in ("fit", "workloads"):
        for point in points.SWEPT[part]:
            if seconds := points.swept_seconds(results, part, point):
                record = results.at(points.Case(part, point).name)
                registers = dict(
                    zip(map(parsed, record.sweep), record.figures.get("registers", ()), strict=False)
                )
                yield _sweep(record.point, point.function, point.plan(target), target, seconds, registers)


def _sweep(
    name: str,
    function: str,
    plan: Plan,
    target: Target,
    seconds: dict[Schedule, float],
    registers: dict[Schedule, int],
) -> Sweep:
    legal, features, _ = options(plan.problem, target.costs.profile, target.limits, Schedule())
    slowest = _SLOWEST * min(seconds.values())
    places = {
        each.schedule(): at
        for at, each in enumerate(legal)
        if seconds.get(each.schedule(), math.inf) < slowest
    }
    features = features._make(np.array(features)[:, list(places.values())])
    # A soft bound can give way or be needless, and the fit should see the blocks that really ran.
    for number, (schedule, at) in enumerate(places.items()):
        if schedule in registers and SOFT_REGISTER_LIMIT in legal[at].compiler_options:
            block = -(-registers[schedule] // 8) * 8 * legal[at].threads
            features.bounded_blocks[number] = REGISTERS_PER_BLOCK // block
    times = np.array([seconds[each] for each in places])
    return Sweep(name, function, target.costs.profile, features, times)


class Samples:
    """The sweeps' columns end to end."""

    def __init__(self, sweeps: list[Sweep]) -> None:
        self.sweeps = sweeps = sorted(sweeps, key=lambda each: each.profile.name)
        self.seconds = np.concatenate([each.seconds for each in sweeps])
        self.slowdowns = np.concatenate([each.seconds / each.seconds.min() for each in sweeps])
        self.point = np.repeat(np.arange(len(sweeps)), [len(each.seconds) for each in sweeps])
        self.groups = np.split(np.arange(len(self.point)), np.flatnonzero(np.diff(self.point)) + 1)
        self.features = {
            profile: sweeps[0].features._make(
                np.concatenate([each.features for each in sweeps if each.profile == profile], axis=1)
            )
            for profile in dict.fromkeys(each.profile for each in sweeps)
        }

    def bounds(self, constants: model.Constants) -> list[Any]:
        """For each GPU."""
        return [model.bounds_of(features, profile, constants) for profile, features in self.features.items()]

    def losses(self, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each point's first choice against its best: as a share, and in seconds."""
        chosen = [group[predicted[group].argmin()] for group in self.groups]
        shares = self.slowdowns[chosen] - 1
        return shares, self.seconds[chosen] * shares / (1 + shares)
