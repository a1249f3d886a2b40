"""The results format: one record for each contender at each point, and the runs that they came from."""

import json
import math
import re
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FORMAT_VERSION = 2


class FormatError(ValueError):
    """A file is not a result that this version can read."""


@dataclass
class Run:
    environment: dict[str, str]  # the date, the card and the versions
    ceiling_gb_per_s: float | None = None
    ceiling_samples_ms: dict[str, list[float]] = field(default_factory=dict)  # by streaming kernel
    note: str = ""  # shown beside the run's figures for as long as any of them is saved


@dataclass
class Record:
    """With no figures and no failure, the contender has no way to do the job."""

    point: str
    contender: str
    # A list is a series of samples. "ms" is the main time, and the others end in their units too.
    figures: dict[str, Any] = field(default_factory=dict)
    config: str = ""  # the schedule or the settings that were timed
    sweep: dict[str, float | str] = field(default_factory=dict)  # each candidate's ms, or why it has none
    errors: dict[str, float] = field(default_factory=dict)  # by output
    accurate: bool | None = True  # None until it has been checked
    captured: bool = True  # False if it synchronises, so that its time includes the host's
    failure: str | None = None
    run: Run = field(default_factory=lambda: Run({}), repr=False)

    def __getitem__(self, figure: str) -> float:
        """The figure, or the median of its samples. NaN if there is none, or the contender failed."""
        value = None if self.failure else self.figures.get(figure)
        return math.nan if value is None else statistics.median(value) if isinstance(value, list) else value

    @property
    def is_timed(self) -> bool:
        return self["ms"] > 0

    @property
    def share(self) -> float:
        """Of the ceiling of its own run."""
        return self["least_bytes"] / self["ms"] / 1e6 / (self.run.ceiling_gb_per_s or math.nan)

    @property
    def failures(self) -> list[str]:
        """Its own, and those of its sweep."""
        swept = [f"{config}: {why}" for config, why in self.sweep.items() if isinstance(why, str)]
        return [self.failure, *swept] if self.failure else swept


def library_of(contender: str) -> str:
    """A contender is a library's usual call, or "library:variant"."""
    return contender.partition(":")[0]


def variant_of(contender: str) -> str:
    return contender.partition(":")[2]


@dataclass
class Results:
    """All of its records are from one kind of card."""

    suite: str
    points: dict[str, dict[str, Record]] = field(default_factory=dict)

    @property
    def records(self) -> list[Record]:
        return [record for records in self.points.values() for record in records.values()]

    @property
    def runs(self) -> list[Run]:
        return list({id(record.run): record.run for record in self.records}.values())

    @property
    def card(self) -> str | None:
        first = next((each for records in self.points.values() for each in records.values()), None)
        return first.run.environment["card"] if first else None

    def at(self, point: str, contender: str = "ours") -> Record:
        """An empty record if it was not measured."""
        return self.points.get(point, {}).get(contender) or Record(point, contender)

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            if self.card not in (None, card := record.run.environment["card"]):
                raise FormatError(f"results from {self.card} cannot take a record from {card}")
            self.points.setdefault(record.point, {})[record.contender] = record


def open_for(card: str, suite: str, folder: Path) -> tuple[Results, Path]:
    """The saved results that a run on this card adds to, and their file. Other cards get subfolders."""
    for place in (folder, folder / re.sub(r"\W+", "-", card.lower()).strip("-")):
        path = place / f"{suite}.json"
        results = load(path, suite) if path.exists() else Results(suite)
        if results.card in (None, card):
            return results, path
    raise FormatError(f"{path} has results from {results.card}, not {card}; choose another --output")


def save(results: Results, path: Path) -> None:
    """One record to a line, without the fields that have their defaults."""
    runs, blank = results.runs, vars(Record("", ""))
    numbers = {id(run): number for number, run in enumerate(runs)}
    records = [
        {name: value for name, value in vars(record).items() if value != blank[name]}
        | {"run": numbers[id(record.run)]}
        for record in results.records
    ]
    run_lines, record_lines = (",\n".join(map(_line, each)) for each in (map(vars, runs), records))
    header = f'"format_version": {FORMAT_VERSION}, "suite": "{results.suite}"'
    path.parent.mkdir(parents=True, exist_ok=True)
    # Renamed into place, so that a run killed while saving leaves the previous file whole.
    draft = path.with_suffix(".partial")
    draft.write_text(f'{{{header},\n"runs": [\n{run_lines}\n],\n"records": [\n{record_lines}\n]}}\n')
    draft.replace(path)


def _line(entry: dict[str, Any]) -> str:
    """JSON has no NaN or infinity, so they become null."""
    return json.dumps(json.loads(json.dumps(entry), parse_constant=lambda _: None), separators=(",", ":"))


def load(path: Path, suite: str) -> Results:
    try:
        document = json.loads(path.read_bytes())
        if (version := document["format_version"]) != FORMAT_VERSION:
            raise FormatError(
                f"{path} has format version {version}, and only {FORMAT_VERSION} can be read; "
                f"move it away, and run `python -m bench {suite}` again"
            )
        if document["suite"] != suite:
            raise FormatError(f"{path} has the results of {document['suite']!r}, not of {suite!r}")
        runs, results = [Run(**run) for run in document["runs"]], Results(suite)
        results.add(Record(**entry | {"run": runs[entry["run"]]}) for entry in document["records"])
        return results
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError, LookupError, TypeError) as error:
        raise FormatError(f"{path} is not a benchmark's results ({error!r})") from error
