"""A run's figures, their file and their table."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench.harness import markdown
from bench.harness.results import load_document, save_document

FORMAT_VERSION = 1
MODELS = ("Llama-3.2-1B", "Qwen3-0.6B")
# In the order of their runs. Stock needs the most memory, so some processes have ended by its turn.
CONTENDERS = ("ours", "Liger", "Liger, large chunks", "stock", "torch.compile")
LOSS_TOLERANCE = 0.01
NOTE = (
    "A step is forward, backward and fused AdamW, in bfloat16, with PyTorch's attention, by the wall clock. "
    "torch.compile is regional, in the default mode: the repeated layer, the last norm, and the head with "
    "its loss. Liger's large chunks have 4,096 tokens. The loss error is the largest relative difference "
    "from stock's loss in the first steps."
)


@dataclass
class Measured:
    model: str
    contender: str
    tokens: int
    ms: float
    peak_bytes: int | None  # None on the CPU
    losses: list[float | None]  # None if not finite


@dataclass
class Results:
    environment: dict[str, str]
    steps: list[Measured] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    def stock(self, step: Measured) -> Measured | None:
        wanted = (step.model, "stock", step.tokens)
        return next(
            (each for each in self.steps if (each.model, each.contender, each.tokens) == wanted), None
        )

    def loss_error(self, step: Measured) -> float | None:
        if (stock := self.stock(step)) is None:
            return None
        pairs = zip(step.losses, stock.losses, strict=True)
        return max(abs(loss / wanted - 1) if loss and wanted else float("inf") for loss, wanted in pairs)

    def is_right(self, step: Measured) -> bool:
        return (error := self.loss_error(step)) is not None and error <= LOSS_TOLERANCE


def save(results: Results, path: Path) -> None:
    save_document(asdict(results), FORMAT_VERSION, path)


def load(path: Path) -> Results:
    def read(document: dict[str, Any]) -> Results:
        steps = [Measured(**step) for step in document["steps"]]
        return Results(document["environment"], steps, document["failures"])

    return load_document(path, FORMAT_VERSION, read)


def tables(results: Results) -> str:
    def line(step: Measured) -> list[str]:
        stock, error = results.stock(step), results.loss_error(step)
        return [
            step.model,
            f"{step.tokens:,}",
            step.contender,
            f"{step.ms:.1f}",
            f"{stock.ms / step.ms:.2f}×" if stock else "",
            f"{step.peak_bytes / 2**30:.1f}" if step.peak_bytes else "",
            f"{step.peak_bytes / stock.peak_bytes:.0%}"
            if stock and stock.peak_bytes and step.peak_bytes
            else "",
            "unchecked" if error is None else f"{error:.1e}" + " (WRONG)" * (not results.is_right(step)),
        ]

    header = ["Shape", "Tokens", "Contender", "ms", "Over stock", "Peak GiB", "Of stock's", "Loss error"]
    steps = sorted(results.steps, key=lambda step: (step.model, -step.tokens))
    failures = [f"{name} failed: {reason}" for name, reason in results.failures.items()]
    return "\n\n".join([markdown.table(header, list(map(line, steps)), NOTE), *failures])
