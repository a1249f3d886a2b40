"""A run's results, and their JSON form."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench.harness.results import Ceiling, Timing, load_document, read_timings, save_document, write_timings
from bench.rows.points import Point

FORMAT_VERSION = 1


@dataclass
class FirstCall:
    """An op's first call in a process, and the device memory that it took beyond its outputs."""

    seconds: float = 0.0
    allocator_extra_bytes: int = 0
    driver_extra_bytes: int = 0
    failure: str | None = None


@dataclass
class Results:
    environment: dict[str, str]
    ceiling: Ceiling
    first_calls: dict[str, FirstCall] = field(default_factory=dict)
    points: dict[Point, dict[str, Timing]] = field(default_factory=dict)

    def ms(self, point: Point, contender: str) -> float | None:
        return self.points.get(point, {}).get(contender, Timing()).ms

    def share(self, point: Point, contender: str) -> float | None:
        return self.ceiling.share(point.least_bytes, self.ms(point, contender))

    def speedup(self, point: Point, rivals: tuple[str, ...]) -> float | None:
        """The best rival's time over ours. None if one failed or was not run: it might have won."""
        timings = self.points.get(point, {})
        if any(rival not in timings or timings[rival].failure for rival in rivals):
            return None
        ours = self.ms(point, "ours")
        theirs = [ms for rival in rivals if (ms := timings[rival].ms)]
        return min(theirs) / ours if ours and theirs else None

    def failures(self) -> list[str]:
        """Everything that went wrong, down to single candidates of a sweep."""
        found = [(f"ceiling, {name}", timing.failure) for name, timing in self.ceiling.kernels.items()]
        found += [(f"first call of {name}", call.failure) for name, call in self.first_calls.items()]
        for point, timings in self.points.items():
            for name, timing in timings.items():
                found.append((f"{point}, {name}", timing.failure))
                found += [(f"{point}, {name} {trial.config}", trial.failure) for trial in timing.sweep]
        return [f"{where}: {reason}" for where, reason in found if reason]


def save(results: Results, path: Path) -> None:
    document = {
        "environment": results.environment,
        "ceiling": results.ceiling.to_json(),
        "first_calls": {name: asdict(call) for name, call in results.first_calls.items()},
        "points": [
            asdict(point)
            | {"rows": point.rows, "least_bytes": point.least_bytes, "contenders": write_timings(timings)}
            for point, timings in results.points.items()
        ],
    }
    save_document(document, FORMAT_VERSION, path)


def load(path: Path) -> Results:
    return load_document(path, FORMAT_VERSION, _read)


def _read(document: dict[str, Any]) -> Results:
    return Results(
        document["environment"],
        Ceiling.from_json(document["ceiling"]),
        {name: FirstCall(**call) for name, call in document["first_calls"].items()},
        {
            Point(entry["workload"], entry["width"], entry["dtype"]): read_timings(entry["contenders"])
            for entry in document["points"]
        },
    )
