"""A run's results, and their JSON form."""

import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench.harness.results import Ceiling, load_document, save_document
from bench.ops.jobs import Job, library_of

FORMAT_VERSION = 1


@dataclass
class Cell:
    """One contender at one job."""

    samples_ms: list[float] = field(default_factory=list)
    # False for a contender that synchronises, whose time then includes the host's.
    captured: bool = True
    errors: dict[str, float] = field(default_factory=dict)
    accurate: bool = False
    peak_bytes: int = 0
    prepare_seconds: float = 0.0
    failure: str | None = None
    # In an eager loop: by the wall clock, and until the host has queued the last call.
    wall_samples_ms: list[float] = field(default_factory=list)
    host_samples_ms: list[float] = field(default_factory=list)

    @property
    def ms(self) -> float | None:
        return self._median(self.samples_ms)

    @property
    def wall_ms(self) -> float | None:
        return self._median(self.wall_samples_ms)

    @property
    def host_ms(self) -> float | None:
        return self._median(self.host_samples_ms)

    def _median(self, samples: list[float]) -> float | None:
        return statistics.median(samples) if samples and not self.failure else None


@dataclass
class JobResult:
    cells: dict[str, Cell]
    schedules: dict[str, dict[str, Any]] = field(default_factory=dict)
    gpu_seconds: float = 0.0


@dataclass
class Results:
    environment: dict[str, str]
    ceiling: Ceiling
    jobs: dict[Job, JobResult] = field(default_factory=dict)

    def cells(self, job: Job) -> dict[str, Cell]:
        """In the order of the job's contenders."""
        found = self.jobs[job].cells if job in self.jobs else {}
        return {name: found[name] for name in job.contenders if name in found}

    def cell(self, job: Job, contender: str) -> Cell:
        """An empty one if it did not run."""
        return self.cells(job).get(contender, Cell())

    def ms(self, job: Job, contender: str) -> float | None:
        return self.cell(job, contender).ms

    def share(self, job: Job, contender: str) -> float | None:
        return self.ceiling.share(job.least_bytes, self.ms(job, contender))

    def speedup(self, job: Job, rival: str | None) -> float | None:
        """The rival's time over ours through autograd."""
        ours, theirs = self.ms(job, "ours"), self.ms(job, rival) if rival else None
        return theirs / ours if ours and theirs else None

    def fastest(self, job: Job, *libraries: str) -> str | None:
        cells = self.cells(job)
        times = {name: cell.ms for name, cell in cells.items() if cell.ms and library_of(name) in libraries}
        return min(times, key=times.__getitem__, default=None)

    def ours_went_wrong(self) -> bool:
        cells = [
            cell for job in self.jobs for name, cell in self.cells(job).items() if library_of(name) == "ours"
        ]
        return any(cell.failure or not cell.accurate for cell in cells)


def save(results: Results, path: Path) -> None:
    jobs = [
        asdict(job)
        | {"least_bytes": job.least_bytes, "least_memory": job.least_memory}
        | asdict(result)
        | {"cells": {name: {"ms": cell.ms} | asdict(cell) for name, cell in result.cells.items()}}
        for job, result in results.jobs.items()
    ]
    document = {"environment": results.environment, "ceiling": results.ceiling.to_json(), "jobs": jobs}
    save_document(document, FORMAT_VERSION, path)


def load(path: Path) -> Results:
    return load_document(path, FORMAT_VERSION, _read)


def _read(document: dict[str, Any]) -> Results:
    jobs = {
        Job(entry["op"], tuple(entry["shape"])): JobResult(
            {name: _read_cell(cell) for name, cell in entry["cells"].items()},
            entry["schedules"],
            entry["gpu_seconds"],
        )
        for entry in document["jobs"]
    }
    return Results(document["environment"], Ceiling.from_json(document["ceiling"]), jobs)


def _read_cell(entry: dict[str, Any]) -> Cell:
    return Cell(**{name: value for name, value in entry.items() if name != "ms"})
