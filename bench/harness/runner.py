"""The runner: choose the tasks, share them among the workers, and save as they end."""

import contextlib
import fnmatch
import functools
import importlib.util
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bench.harness.environment import core_count, describe_environment
from bench.harness.failure import Failure, report_failure
from bench.harness.pool import Pool, nothing
from bench.harness.results import Record, Results, Run, library_of, open_for, save
from bench.harness.suite import PEERS, CannotRunError, Sharing, Suite, Task, is_ours

# A context, plus the average buffers of a task while torch.compile tunes on them.
_DEVICE_BYTES_PER_WORKER = 4608 << 20
_PREPARING_SHARE = 0.5  # of the time to the deadline, since all compiling comes before any timing
_SAVING_SECONDS = 1  # between saves, at least: a sweep's file takes longer to write than a point to time


def matches(name: str, patterns: Sequence[str] | None) -> bool:
    """Whether every part of some pattern matches a part of the name. Slashes separate the parts."""
    parts = name.split("/")
    return patterns is None or any(
        all(fnmatch.filter(parts, wanted) for wanted in pattern.split("/")) for pattern in patterns
    )


def _aliases(contender: str) -> set[str]:
    """A library's name means all of its forms, and with a colon only its usual one."""
    return {library_of(contender), contender if ":" in contender else f"{contender}:"}


def select(suite: Suite) -> dict[Any, list[str]]:
    """The contenders that the options ask for, at each point that they ask for."""
    options, points = suite.options, suite.points()
    for pattern in options.points or ():
        if not any(matches(point.name, [pattern]) for point in points):
            raise CannotRunError(f"--points {pattern} matches no point; --list shows them")
    offered = {point: suite.contenders(point) for point in points if matches(point.name, options.points)}
    known = {each for names in offered.values() for name in names for each in _aliases(name)}
    if unknown := [name for name in options.contenders or () if name not in known]:
        raise CannotRunError(f"--contenders {unknown[0]} is at none of these points; --list shows them")
    wanted = set(options.contenders or known)
    chosen = {point: [name for name in names if wanted & _aliases(name)] for point, names in offered.items()}
    return {point: names for point, names in chosen.items() if names}


class Runner:
    def __init__(self, name: str, suite: Suite) -> None:
        self._suite, self._started = suite, time.monotonic()
        self._until = self._started + (suite.options.deadline or math.inf)
        self._has_gpu = suite.device == "cuda"
        self._check_health = _settle if self._has_gpu else nothing
        self._is_in_process = suite.sharing is Sharing.ONE_PROCESS
        self._saved_at = -math.inf
        self._chosen = select(suite)
        if self._has_gpu:
            _require_gpu()
        self._run = Run(describe_environment(self._has_gpu, suite.distributions))
        self.fresh = Results(name)
        self.results, self.path = open_for(self._run.environment["card"], name, suite.options.output)
        self.unfinished = self._tasks()

    def run(self) -> None:
        """Tasks that the deadline cuts off stay in `unfinished`, and their saved records stay as they are."""
        suite, total = self._suite, len(self.unfinished)
        if not total:
            return
        with contextlib.ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            suite.folder = self.path.parent
            suite.folder.mkdir(parents=True, exist_ok=True)
            for number, task in enumerate(self.unfinished):
                task.suspect_file = scratch / str(number)
            stack.callback(self._save)
            pool = stack.enter_context(self._pool())
            pool.wait_until_started()
            self._progress(f"{total} tasks on {self._run.environment['card']}")
            if suite.has_ceiling:
                self._measure_ceiling(pool)
            stack.enter_context(suite.session(self.unfinished, self._preparing_until()))
            for task, outcome in self._outcomes(pool):
                self.unfinished.remove(task)
                records = self._keep(task, outcome)
                times = ", ".join(map(_brief, records))
                self._progress(f"{total - len(self.unfinished)}/{total} {task.point.name}: {times}"[:300])

    def _tasks(self) -> list[Task]:
        libraries = {library_of(name) for names in self._chosen.values() for name in names}
        peers = [each for each in sorted(libraries) if not is_ours(each)]
        if absent := [each for each in peers if not importlib.util.find_spec(PEERS[each])]:
            self._progress(f"left out, since they are not installed: {', '.join(absent)}")
        tasks = []
        for point, names in self._chosen.items():
            names = [name for name in names if library_of(name) not in absent]
            is_saved = self.results.points.get(point.name, {}).keys() >= set(names)
            if names and not (self._suite.options.missing and is_saved):
                tasks += self._suite.tasks(point, names)
        return tasks

    def _pool(self) -> Pool:
        suite, tasks = self._suite, len(self.unfinished)
        if self._is_in_process:
            size = 0
        elif suite.sharing is Sharing.TURNS_AND_EXIT:
            size = tasks
        else:
            size = suite.options.workers or min(_most_workers(), tasks + suite.has_ceiling)
        return Pool(size, functools.partial(_start_worker, suite), self._check_health)

    def _run_here(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            failure = report_failure("A task", error)
        self._check_health()  # this process cannot be replaced, so the run ends if it is broken
        return failure

    def _measure_ceiling(self, pool: Pool) -> None:
        ceiling = pool.run_alone(_ceiling)
        if isinstance(ceiling, Failure):
            raise CannotRunError(f"the ceiling could not be measured: {ceiling.reason}")
        self._run.ceiling_gb_per_s, self._run.ceiling_samples_ms = ceiling
        self._progress(f"ceiling {ceiling[0]:,.0f} GB/s")

    def _preparing_until(self) -> float:
        return (now := time.monotonic()) + _PREPARING_SHARE * (self._until - now)

    def _outcomes(self, pool: Pool) -> Iterator[tuple[Task, list[Record] | Failure]]:
        suite, tasks = self._suite, [task for task in self.unfinished if not task.is_alone]
        measure = functools.partial(_measure, suite)

        def in_turn(run: Callable[..., Any], tasks: Sequence[Task]) -> Iterator[tuple[Task, Any]]:
            for task in tasks:
                if time.monotonic() < self._until:
                    while isinstance(outcome := run(measure, task), Failure) and self._retry(task, outcome):
                        pass
                    yield task, outcome

        if self._is_in_process:
            yield from in_turn(self._run_here, list(self.unfinished))
            return
        yield from in_turn(pool.run_alone, [task for task in self.unfinished if task.is_alone])
        until = self._preparing_until()
        ready = dict(pool.run_all(suite.prepare, tasks, self._retry, until, grace=(self._until - until) / 2))
        pool.wait_until_started()  # those that were replaced
        self._progress(f"{len(ready)} tasks are compiled")
        tasks = sorted([task for task in tasks if task in ready], key=suite.turn)
        for task, outcome in in_turn(pool.run_again, tasks):
            if suite.sharing is Sharing.TURNS_AND_EXIT:
                pool.dismiss(task)
            yield task, outcome

    def _retry(self, task: Task, failure: Failure) -> bool:
        suspect = task.recover(failure.reason)
        self._progress(f"{task.point.name}, {suspect or 'with no suspect'}: {failure.reason}")
        return bool(task.contenders)

    def _keep(self, task: Task, outcome: list[Record] | Failure) -> list[Record]:
        name, offered = task.point.name, self._suite.contenders(task.point)
        found = {each: Record(name, each, failure=reason) for each, reason in task.dropped.items()}
        found |= {} if isinstance(outcome, Failure) else {record.contender: record for record in outcome}
        for record in found.values():
            record.run = self._run
        self.fresh.add(found.values())
        self._suite.review(self.fresh)
        self.results.add(found.values())
        # The suite's order, whichever task ended first. A contender that it no longer has is forgotten.
        points = self.results.points
        points[name] = {each: points[name][each] for each in offered if each in points[name]}
        ordered = {each.name: points[each.name] for each in self._suite.points() if each.name in points}
        self.results.points = ordered | points
        if time.monotonic() > self._saved_at + _SAVING_SECONDS:
            self._save()
        return list(found.values())

    def _save(self) -> None:
        if self.fresh.points:
            save(self.results, self.path)
            self._saved_at = time.monotonic()

    def _progress(self, message: str) -> None:
        print(f"[{time.monotonic() - self._started:5.1f} s] {message}", flush=True)


def _brief(record: Record) -> str:
    if record.failures or record.accurate is False:
        return f"{record.contender} {'failed' if record.failures else 'inaccurate'}"
    return f"{record.contender} {record['ms']:.4g} ms" if record.is_timed else record.contender


def _measure(suite: Suite, task: Task) -> list[Record]:
    return suite.measure(task) if task.contenders else []


# PyTorch and Triton are imported late, since the suites that use no GPU need neither.


def _require_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        raise CannotRunError("PyTorch finds no CUDA GPU; --from-json redraws a saved run without one")
    if not importlib.util.find_spec("triton"):
        raise CannotRunError("triton must be installed: pip install -e '.[bench]'")


def _most_workers() -> int:
    import torch

    memory = torch.cuda.get_device_properties(0).total_memory
    return max(1, min(core_count(), memory // _DEVICE_BYTES_PER_WORKER))


def _start_worker(suite: Suite) -> None:
    import torch

    torch.set_num_threads(1)
    torch.zeros(1, device=suite.device)


def _settle() -> None:
    from bench.harness.gpu_lock import settle

    settle()


def _ceiling() -> tuple[float, dict[str, list[float]]]:
    from bench.harness.ceiling import measure_ceiling

    return measure_ceiling()
