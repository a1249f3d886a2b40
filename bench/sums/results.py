"""The sweep's times, and their file."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench.harness.results import Trial, load_document, save_document
from bench.ops.jobs import Job
from credit_numba import Schedule

FORMAT_VERSION = 1


@dataclass
class Results:
    environment: dict[str, str]
    trials: dict[Job, list[Trial]]

    def seconds(self, job: Job) -> dict[Schedule, float]:
        trials = self.trials.get(job, [])
        return {Schedule(**each.config): each.ms / 1e3 for each in trials if each.ms and not each.failure}


def save(results: Results, path: Path) -> None:
    jobs = [asdict(job) | {"trials": list(map(asdict, trials))} for job, trials in results.trials.items()]
    save_document({"environment": results.environment, "jobs": jobs}, FORMAT_VERSION, path)


def load(path: Path) -> Results:
    def read(document: dict[str, Any]) -> Results:
        trials = {
            Job(entry["op"], tuple(entry["shape"])): [Trial(**trial) for trial in entry["trials"]]
            for entry in document["jobs"]
        }
        return Results(document["environment"], trials)

    return load_document(path, FORMAT_VERSION, read)
