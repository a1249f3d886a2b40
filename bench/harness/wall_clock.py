"""The other kind of suite: calls that return when their result is complete, timed by the wall clock."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from bench.harness.pool import nothing
from bench.harness.results import Record
from bench.harness.suite import Suite, Task


class Job(NamedTuple):
    call: Callable[[], Any]
    error_of: Callable[[Any], float]  # given what the call returned
    poison: Callable[[], Any] = nothing  # spoils the buffers that it writes to


class WallClock(Suite):
    rounds, tolerance = 5, 1e-5

    def jobs(self, point: Any) -> Callable[[str], Job]:
        """Makes the point's inputs, and returns a function from a contender to its job on them."""
        raise NotImplementedError

    def weighing(self, record: Record) -> AbstractContextManager[Any]:
        """Surrounds a contender's first call, which is not timed, and may record its memory."""
        return nullcontext()

    def guarding(self) -> AbstractContextManager[Any]:
        """Surrounds each call."""
        return nullcontext()

    def measure(self, task: Task) -> list[Record]:
        """The contenders take turns. Each one's last call is over poison, and is checked."""
        records, job_of, jobs = task.records(), self.jobs(task.point), {}
        for name, record in records.items():
            with task.suspecting(name), self.guarding():
                jobs[name] = job_of(name)
                with self.weighing(record):
                    jobs[name].call()
        for left in reversed(range(self.rounds)):
            for name, (call, error_of, poison) in jobs.items():
                with task.suspecting(name), self.guarding():
                    if not left:
                        poison()
                    started = time.perf_counter()
                    result = call()
                    records[name].figures.setdefault("ms", []).append(1e3 * (time.perf_counter() - started))
                    if not left:
                        records[name].errors = {"worst": (error := error_of(result))}
                        records[name].accurate = error <= self.tolerance
                    del result
        return list(records.values())
