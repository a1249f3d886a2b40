"""The table writer: Markdown that also reads well in a terminal, and the figures that go in it."""

import math
import re
import statistics
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from bench.harness.results import Record, Results
from bench.harness.suite import is_ours

LABELS = {
    "ours": "Ours",
    "torch": "PyTorch",
    "compile": "torch.compile",
    "triton": "Tuned Triton",
    "quack": "QuACK",
    "liger": "Liger",
    "cce": "Cut Cross Entropy",
    "cupy": "CuPy",
    "numpy": "NumPy",
    "flashinfer": "FlashInfer",
    "sglang": "SGLang",
    "one_block": "Our best one-block schedule",
    "two_barrier": "Our kernels with two barriers",
}
_MARKS = {
    "‡": "The peer is less accurate than rounding allows.",
    "†": "The two times are from different runs.",
}

Row = dict[str, str]


def table(rows: Iterable[Row], note: str = "") -> str:
    """Each row has its cells by their headings. A column with nothing in it is left out."""
    rows = list(rows)
    header = [
        title for title in dict.fromkeys(t for row in rows for t in row) if any(r.get(title) for r in rows)
    ]
    if not header:
        return ""
    cells = [[row.get(title, "").replace("|", "\\|") for title in header] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    lines = [header, ["-" * width for width in widths], *cells]
    body = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
    notes = [note, *(f"{mark} {meaning}" for mark, meaning in _MARKS.items() if mark in body)]
    return paragraphs(body, " ".join(filter(None, notes)))


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def shape(text: str) -> str:
    """Such as "4,096 × 128" for "4096x128"."""
    return " × ".join(f"{int(length):,}" for length in text.split("x"))


class Figure(float):
    """A number that remembers its records, so that its text can say what a reader must know about them.

    A unit may follow its format, as in `f"{ratio:.2f×}"`. One that was not measured is NaN, and has no text.
    """

    records: tuple[Record, ...] = ()

    def of(self, *records: Record) -> "Figure":
        (figure := Figure(self)).records = records
        return figure

    def __truediv__(self, other: float) -> "Figure":
        return Figure(float(self) / (other or math.nan)).of(*self.records, *getattr(other, "records", ()))

    def __format__(self, spec: str) -> str:
        if any(record.failure for record in self.records):
            return "fails"
        if math.isnan(self):
            return ""
        number, kind, unit = re.split("([ef%])", spec, maxsplit=1)
        text = format(float(self), number + kind) + unit
        for record in self.records:
            wrong = " (WRONG)" if is_ours(record.contender) else "‡"
            text += {True: "", False: wrong, None: " (unchecked)"}[record.accurate]
        return text + "†" * any(record.run is not self.records[0].run for record in self.records)


def combined(combine: Callable[[list[float]], float], values: Iterable[float]) -> Figure:
    """Such as the least of the values that were measured."""
    known = [value for value in values if not math.isnan(value)]
    return Figure(combine(known) if known else math.nan)


def geometric_mean(values: Iterable[float]) -> Figure:
    return combined(statistics.geometric_mean, values)


def span(spec: str, values: list[Figure]) -> str:
    return " to ".join(dict.fromkeys(format(combined(end, values), spec) for end in (min, max)))


class At:
    """The figures at one point. A pattern such as "liger*" means the quickest contender that matches."""

    def __init__(self, results: Results, name: str, figure: str = "ms") -> None:
        self.name, self.parts, self._figure = name, name.split("/"), figure
        self.records = results.points.get(name, {})

    def record(self, *patterns: str) -> Record:
        """If none has a time, the first, which may say why."""
        found = [each for name, each in self.records.items() if any(fnmatchcase(name, p) for p in patterns)]
        timed = sorted(
            (each for each in found if each[self._figure] > 0), key=lambda each: each[self._figure]
        )
        return [*timed, *found, Record(self.name, "")][0]

    def __call__(self, pattern: str = "ours", figure: str = "") -> Figure:
        return Figure((record := self.record(pattern))[figure or self._figure]).of(record)

    def microseconds(self, pattern: str = "ours", figure: str = "") -> Figure:
        return self(pattern, figure) / 1e-3

    def share(self, pattern: str = "ours") -> Figure:
        return Figure(self.record(pattern).share)

    def over(self, *rivals: str, by: str = "ours") -> Figure:
        """The speed of `by` over the best rival. A wrong answer of ours has none."""
        own, rival = self.record(by), self.record(*rivals)
        is_counted = own.accurate or not is_ours(own.contender)
        return Figure(rival[self._figure] / own[self._figure] if is_counted else math.nan).of(own, rival)

    def over_each(self, *libraries: str) -> Row:
        return {f"Over {LABELS[each]}": f"{self.over(f'{each}*'):.2f×}" for each in libraries}


def points(results: Results, pattern: str = "*", figure: str = "ms") -> list[At]:
    return [At(results, name, figure) for name in results.points if fnmatchcase(name, pattern)]
