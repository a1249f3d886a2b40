"""A run's figures, their file and their tables."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench.harness import markdown
from bench.harness.results import load_document, save_document
from bench.sampling.jobs import CONTENDERS, HARD, KINDS, USUAL

FORMAT_VERSION = 1


@dataclass
class Figures:
    replay_us: float | None = None  # None on the CPU
    eager_us: float | None = None
    is_right: bool = False
    failure: str | None = None

    def __str__(self) -> str:
        if self.failure:
            return "failed"
        replay = "" if self.replay_us is None else f"{self.replay_us:,.1f} "
        return f"{replay}({self.eager_us:,.0f})" + " WRONG" * (not self.is_right)


@dataclass
class Measured:
    name: str
    kind: str
    rows: int
    width: int
    least_bytes: int
    figures: dict[str, Figures]  # by contender

    def right_us(self, contender: str) -> float | None:
        figures = self.figures.get(contender, Figures())
        return figures.replay_us if figures.is_right else None


@dataclass
class Results:
    environment: dict[str, str]
    ceiling_gb_per_s: float | None
    jobs: list[Measured]
    lost: list[str]  # why a worker gave no figures

    @property
    def have_passed(self) -> bool:
        return not self.lost and all(
            job.figures["ours"].is_right for job in self.jobs if "ours" in job.figures
        )


def save(results: Results, path: Path) -> None:
    save_document(asdict(results), FORMAT_VERSION, path)


def load(path: Path) -> Results:
    def job(entry: dict[str, Any]) -> Measured:
        figures: Any = {name: Figures(**each) for name, each in entry["figures"].items()}
        return Measured(**entry | {"figures": figures})

    def read(document: dict[str, Any]) -> Results:
        fields: Any = {name: document[name] for name in Results.__dataclass_fields__}
        return Results(**fields | {"jobs": list(map(job, document["jobs"]))})

    return load_document(path, FORMAT_VERSION, read)


def _ratio(top: float | None, bottom: float | None, form: str = "{:.2f}×") -> str:
    return form.format(top / bottom) if top and bottom else ""


def _table(results: Results, jobs: list[Measured]) -> str:
    names = [name for name in CONTENDERS if any(name in job.figures for job in jobs)]
    usual = {(job.name, job.rows): job.right_us("ours") for job in results.jobs if job.kind == USUAL}

    def line(job: Measured) -> dict[str, str]:
        ours, ceiling = job.right_us("ours"), results.ceiling_gb_per_s
        best = min(filter(None, (job.right_us(name) for name in names if name != "ours")), default=None)
        return {
            "Job": job.name,
            "Rows": f"{job.rows:,}",
            **{name: str(job.figures.get(name, "")) for name in names},
            "Share of the ceiling": _ratio(ceiling and job.least_bytes / ceiling / 1e3, ours, "{:.0%}"),
            "Over the best peer": _ratio(best, ours),
            "Of the usual time": _ratio(ours, usual.get((job.name, job.rows))) if job.kind in HARD else "",
        }

    lines, kind = list(map(line, jobs)), KINDS[jobs[0].kind]
    header = [title for title in lines[0] if any(each[title] for each in lines)]
    table = markdown.table(header, [[each[title] for title in header] for each in lines])
    return f"Rows of {jobs[0].width:,} in {kind.dtype}: {kind.described}.\n\n{table}"


def tables(results: Results) -> str:
    by_kind = {kind: [job for job in results.jobs if job.kind == kind] for kind in KINDS}
    failures = dict.fromkeys(
        f"- {name}: {each.failure}"
        for job in results.jobs
        for name, each in job.figures.items()
        if each.failure
    )
    preamble = "Microseconds for a call under graph replay, and in brackets in an eager loop."
    if results.ceiling_gb_per_s:
        preamble += f" The ceiling is {results.ceiling_gb_per_s:,.0f} GB/s."
    sections = {kind: _table(results, jobs) for kind, jobs in by_kind.items() if jobs}
    sections["Failures"] = "\n".join([*failures, *(f"- a worker's jobs: {each}" for each in results.lost)])
    return markdown.document("Top-k and sampling", preamble, sections)
