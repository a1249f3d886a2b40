"""What a run measured, and its file: gzipped JSON, since it holds tens of thousands of timings."""

import dataclasses
import gzip
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.harness.results import FormatError
from bench.model.points import Point
from credit_numba import Schedule
from credit_numba.cost.published import Rates

FORMAT_VERSION = 1


@dataclass
class Sweep:
    seconds: dict[Schedule, float]
    wrong: list[Schedule]
    chosen: Schedule
    choosing_seconds: float


@dataclass
class Results:
    environments: dict[str, dict[str, str]] = field(default_factory=dict)  # by part
    sweeps: dict[Point, Sweep] = field(default_factory=dict)
    rates: Rates | None = None
    # Seconds beyond the one-block twin's, by cluster size.
    controls: dict[Point, dict[int, float]] = field(default_factory=dict)
    # Seconds, by contender. The ceiling's is the time that the least bytes would take.
    softmax: dict[Point, dict[str, float]] = field(default_factory=dict)
    # Bytes to and from device memory, by kind of schedule.
    traffic: dict[Point, dict[str, float]] = field(default_factory=dict)


def save(results: Results, path: Path) -> None:
    def sweep(each: Sweep) -> dict[str, Any]:
        return {
            "seconds": [
                [*dataclasses.astuple(key), float(f"{time:.5g}")] for key, time in each.seconds.items()
            ],
            "wrong": list(map(dataclasses.astuple, each.wrong)),
            "chosen": dataclasses.astuple(each.chosen),
            "choosing_seconds": each.choosing_seconds,
        }

    document = {
        "format_version": FORMAT_VERSION,
        "schedule_fields": [each.name for each in dataclasses.fields(Schedule)],
        "environments": results.environments,
        "rates": results.rates,
        "sweeps": [[point, sweep(each)] for point, each in results.sweeps.items()],
        **{name: list(getattr(results, name).items()) for name in ("controls", "softmax", "traffic")},
    }
    draft = path.with_suffix(".partial")
    draft.write_bytes(gzip.compress(json.dumps(document, allow_nan=False).encode(), mtime=0))
    draft.replace(path)


def load(path: Path) -> Results:
    try:
        document = json.loads(gzip.decompress(path.read_bytes()))
        if (version := document["format_version"]) != FORMAT_VERSION:
            raise FormatError(f"{path} has format version {version}; only {FORMAT_VERSION} can be read")

        def schedule(values: list[Any]) -> Schedule:
            return Schedule(**dict(zip(document["schedule_fields"], values, strict=True)))

        def sweep(entry: dict[str, Any]) -> Sweep:
            seconds = {schedule(values): time for *values, time in entry["seconds"]}
            return Sweep(
                seconds,
                list(map(schedule, entry["wrong"])),
                schedule(entry["chosen"]),
                entry["choosing_seconds"],
            )

        def by_point(name: str, read: Any = dict) -> dict[Point, Any]:
            return {Point(*point): read(entry) for point, entry in document[name]}

        return Results(
            document["environments"],
            by_point("sweeps", sweep),
            document["rates"] and Rates(*document["rates"]),
            by_point("controls", lambda entry: {int(size): time for size, time in entry.items()}),
            by_point("softmax"),
            by_point("traffic"),
        )
    except (gzip.BadGzipFile, EOFError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise FormatError(f"{path} is not a result of this benchmark ({error!r})") from error
