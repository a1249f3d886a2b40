"""A run's results, and their JSON form."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench.rows.points import Point

FORMAT_VERSION = 1


class FormatError(ValueError):
    """A file is not a result that this version can read."""


@dataclass
class Trial:
    """One candidate of a sweep: its quick time, or why it has none."""

    config: dict[str, Any]
    ms: float | None = None
    failure: str | None = None


@dataclass
class Timing:
    """One contender at one point. With neither samples nor a failure, it had no legal candidate."""

    config: dict[str, Any] = field(default_factory=dict)
    samples_ms: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    failure: str | None = None
    sweep: list[Trial] = field(default_factory=list)

    @property
    def ms(self) -> float | None:
        return statistics.median(self.samples_ms) if self.samples_ms and not self.failure else None


@dataclass
class Ceiling:
    bytes_moved: int
    kernels: dict[str, Timing]

    @property
    def gb_per_s(self) -> float:
        return self.bytes_moved / min(t.ms for t in self.kernels.values() if t.ms) / 1e6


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
        ms = self.ms(point, contender)
        return point.least_bytes / ms / 1e6 / self.ceiling.gb_per_s if ms else None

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
        "format_version": FORMAT_VERSION,
        "environment": results.environment,
        "ceiling": {
            "gb_per_s": results.ceiling.gb_per_s,
            "bytes_moved": results.ceiling.bytes_moved,
            "kernels": _write_timings(results.ceiling.kernels),
        },
        "first_calls": {name: asdict(call) for name, call in results.first_calls.items()},
        "points": [
            asdict(point)
            | {"rows": point.rows, "least_bytes": point.least_bytes, "contenders": _write_timings(timings)}
            for point, timings in results.points.items()
        ],
    }
    # Renamed into place, so that a run killed while saving leaves the previous file whole.
    draft = path.with_suffix(".partial")
    draft.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n")
    draft.replace(path)


def load(path: Path) -> Results:
    try:
        document = json.loads(path.read_text())
        version = document["format_version"]
        if version != FORMAT_VERSION:
            raise FormatError(f"{path} has format version {version}; only {FORMAT_VERSION} can be read")
        return Results(
            document["environment"],
            Ceiling(document["ceiling"]["bytes_moved"], _read_timings(document["ceiling"]["kernels"])),
            {name: FirstCall(**call) for name, call in document["first_calls"].items()},
            {
                Point(entry["workload"], entry["width"], entry["dtype"]): _read_timings(entry["contenders"])
                for entry in document["points"]
            },
        )
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise FormatError(f"{path} is not a result of this benchmark ({error!r})") from error


def _write_timings(timings: dict[str, Timing]) -> dict[str, Any]:
    return {name: {"ms": timing.ms} | asdict(timing) for name, timing in timings.items()}


def _read_timings(entries: dict[str, Any]) -> dict[str, Timing]:
    return {
        name: Timing(
            entry["config"],
            entry["samples_ms"],
            entry["errors"],
            entry["failure"],
            [Trial(**trial) for trial in entry["sweep"]],
        )
        for name, entry in entries.items()
    }
