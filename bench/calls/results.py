"""A run's figures, their file and their tables."""

from dataclasses import asdict, dataclass
from pathlib import Path

from bench.harness import markdown
from bench.harness.results import load_document, save_document

FORMAT_VERSION = 1


@dataclass
class Results:
    environment: dict[str, str]
    warm_microseconds: dict[str, float]
    first_milliseconds: dict[str, tuple[float, float]]  # with an empty cache, and then in another process
    kernels: dict[str, int]  # that a series of shapes needs


def save(results: Results, path: Path) -> None:
    save_document(asdict(results), FORMAT_VERSION, path)


def load(path: Path) -> Results:
    return load_document(
        path,
        FORMAT_VERSION,
        lambda document: Results(*[document[name] for name in Results.__dataclass_fields__]),
    )


def tables(results: Results) -> str:
    warm = [[name, f"{time:.1f}"] for name, time in results.warm_microseconds.items()]
    first = [[name, *[f"{time:,.0f}" for time in both]] for name, both in results.first_milliseconds.items()]
    kernels = [[name, str(count)] for name, count in results.kernels.items()]
    return "\n\n".join(
        [
            markdown.table(("A warm call on small arrays", "Host time, µs"), warm),
            markdown.table(("A first call", "With an empty cache, ms", "In a second process, ms"), first),
            markdown.table(("Shapes", "Kernels"), kernels),
        ]
    )
