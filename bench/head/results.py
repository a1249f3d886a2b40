"""A run's figures, their file and their tables."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench.harness import markdown
from bench.harness.results import load_document, save_document

FORMAT_VERSION = 1
OURS = "Ours"
# Of the worst of the loss and the two gradients, in norm. One rounding to bfloat16 gives 0.002.
TOLERANCE = 0.01


@dataclass
class Measured:
    contender: str
    shape: list[int]  # tokens, width and classes
    ms: float | None = None
    ours_ms: float | None = None  # timed in turns with it
    peak_bytes: int | None = None
    error: float | None = None
    failure: str | None = None

    @property
    def is_right(self) -> bool:
        return self.error is not None and self.error <= TOLERANCE


@dataclass
class Results:
    environment: dict[str, str]
    measured: list[Measured]


def save(results: Results, path: Path) -> None:
    save_document(asdict(results), FORMAT_VERSION, path)


def load(path: Path) -> Results:
    def read(document: dict[str, Any]) -> Results:
        return Results(document["environment"], [Measured(**each) for each in document["measured"]])

    return load_document(path, FORMAT_VERSION, read)


def tables(results: Results) -> str:
    def line(each: Measured) -> list[str]:
        if each.ms is None:
            return [each.contender, "failed", "", "", ""]
        return [
            each.contender + " (inaccurate)" * (not each.is_right),
            f"{each.ms:.1f}",
            f"{each.ms / each.ours_ms:.3f}×" if each.ours_ms else "",
            f"{each.peak_bytes / 2**30:.2f}" if each.peak_bytes else "",
            f"{each.error:.1e}",
        ]

    def table(shape: tuple[int, ...]) -> str:
        found = [each for each in results.measured if tuple(each.shape) == shape]
        title = " × ".join(f"{length:,}" for length in shape)
        failures = "\n".join(f"- {each.contender}: {each.failure}" for each in found if each.failure)
        return markdown.table(
            (title, "ms", "Time over ours", "Peak GiB", "Error"), [*map(line, found)], failures
        )

    return "\n\n".join(map(table, sorted({tuple(each.shape) for each in results.measured})))
