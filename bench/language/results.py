"""A run's figures, their file and their tables."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench.harness import markdown
from bench.harness.results import load_document, save_document

FORMAT_VERSION = 1
PEERS = ("torch.compile", "PyTorch", "CuPy")


@dataclass
class Measured:
    name: str
    shape: list[int]
    least_bytes: int
    ms: dict[str, float]  # by contender
    eager_ms: float  # ours, by the wall clock
    error: float
    is_accurate: bool
    schedule: str


@dataclass
class Results:
    environment: dict[str, str]
    ceiling_gb_per_s: float
    jobs: list[Measured]
    first_call_seconds: dict[str, float]


def save(results: Results, path: Path) -> None:
    save_document(asdict(results), FORMAT_VERSION, path)


def load(path: Path) -> Results:
    def read(document: dict[str, Any]) -> Results:
        fields: Any = {name: document[name] for name in Results.__dataclass_fields__}
        return Results(**fields | {"jobs": [Measured(**job) for job in document["jobs"]]})

    return load_document(path, FORMAT_VERSION, read)


def tables(results: Results) -> str:
    def line(job: Measured) -> list[str]:
        ours = job.ms["ours"]
        return [
            job.name + " (WRONG)" * (not job.is_accurate),
            " × ".join(f"{length:,}" for length in job.shape),
            f"{ours:.3f}",
            f"{job.eager_ms:.3f}",
            f"{job.least_bytes / ours / 1e6 / results.ceiling_gb_per_s:.0%}",
            *(f"{job.ms[peer] / ours:.2f}×" if peer in job.ms else "" for peer in PEERS),
        ]

    header = [
        "Job",
        "Shape",
        "Ours, ms",
        "In an eager loop",
        "Share of the ceiling",
        *(f"Over {peer}" for peer in PEERS),
    ]
    first = [[name, f"{seconds:.1f}"] for name, seconds in results.first_call_seconds.items()]
    return "\n\n".join(
        [
            markdown.table(
                header, list(map(line, results.jobs)), f"The ceiling is {results.ceiling_gb_per_s:,.0f} GB/s."
            ),
            markdown.table(("`x = np.tanh(x - x.mean())`", "First call with an empty cache, s"), first),
        ]
    )
