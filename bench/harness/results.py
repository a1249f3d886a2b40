"""What the results of all benchmarks share: timings, the ceiling, and a versioned JSON file."""

import json
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

Loaded = TypeVar("Loaded")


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

    def share(self, least_bytes: int, ms: float | None) -> float | None:
        return least_bytes / ms / 1e6 / self.gb_per_s if ms else None

    def to_json(self) -> dict[str, Any]:
        kernels = write_timings(self.kernels)
        return {"gb_per_s": self.gb_per_s, "bytes_moved": self.bytes_moved, "kernels": kernels}

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> Self:
        return cls(entry["bytes_moved"], read_timings(entry["kernels"]))


def write_timings(timings: dict[str, Timing]) -> dict[str, Any]:
    return {name: {"ms": timing.ms} | asdict(timing) for name, timing in timings.items()}


def read_timings(entries: dict[str, Any]) -> dict[str, Timing]:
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


def save_document(document: dict[str, Any], version: int, path: Path) -> None:
    # Renamed into place, so that a run killed while saving leaves the previous file whole.
    draft = path.with_suffix(".partial")
    draft.write_text(json.dumps({"format_version": version} | document, indent=1, allow_nan=False) + "\n")
    draft.replace(path)


def load_document(path: Path, version: int, read: Callable[[dict[str, Any]], Loaded]) -> Loaded:
    try:
        document = json.loads(path.read_text())
        if (found := document["format_version"]) != version:
            raise FormatError(f"{path} has format version {found}; only {version} can be read")
        return read(document)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise FormatError(f"{path} is not a result of this benchmark ({error!r})") from error
