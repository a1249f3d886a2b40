"""The table writer: Markdown that also reads well in a terminal, and the cells that go in it."""

import math
import statistics
from collections.abc import Iterable, Sequence

from bench.harness.results import Record, Results, library_of
from bench.harness.suite import is_ours

RATIO, SHARE = "{:.2f}×", "{:.0%}"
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


def shown(template: str, value: float) -> str:
    """NaN stands for a figure that was not measured."""
    return "" if math.isnan(value) else template.format(value)


def known(values: Iterable[float]) -> list[float]:
    return [value for value in values if not math.isnan(value)]


def least(values: Iterable[float]) -> float:
    return min(known(values), default=math.nan)


def most(values: Iterable[float]) -> float:
    return max(known(values), default=math.nan)


def geometric_mean(values: Iterable[float]) -> float:
    return statistics.geometric_mean(known(values) or [math.nan])


def span(template: str, values: Iterable[float]) -> str:
    values = list(values)
    return " to ".join(dict.fromkeys(shown(template, end(values)) for end in (least, most)))


def shape(text: str) -> str:
    """Such as "4,096 × 128" for "4096x128"."""
    return " × ".join(f"{int(length):,}" for length in text.split("x"))


def cell(template: str, value: float, *records: Record) -> str:
    """A figure that comes from these records, with whatever a reader must know about them."""
    if any(record.failure for record in records):
        return "fails"
    if not (text := shown(template, value)):
        return ""
    for record in records:
        if not record.accurate:
            text += (
                " (unchecked)"
                if record.accurate is None
                else " (WRONG)"
                if is_ours(record.contender)
                else "‡"
            )
    return text + "†" * any(record.run is not records[0].run for record in records)


def time(record: Record, template: str = "{:.3f}", figure: str = "ms") -> str:
    return cell(template, record[figure], record)


def microseconds(record: Record, template: str = "{:,.1f}", figure: str = "ms") -> str:
    return cell(template, 1e3 * record[figure], record)


def speed(ours: Record, theirs: Record, figure: str = "ms") -> float:
    """Of ours over theirs. A wrong answer of ours has none."""
    return theirs[figure] / ours[figure] if ours.accurate else math.nan


def over(ours: Record, theirs: Record, figure: str = "ms") -> str:
    return cell(RATIO, speed(ours, theirs, figure), ours, theirs)


def quickest(records: Sequence[Record], figure: str = "ms") -> Record:
    """If none has a time, the first, which may say why."""
    timed = [record for record in records if record[figure] > 0]
    return min(timed, key=lambda record: record[figure]) if timed else [*records, Record("", "")][0]


def best(results: Results, point: str, *libraries: str) -> Record:
    """The quickest form of any of the libraries."""
    records = results.points.get(point, {}).values()
    return quickest([record for record in records if library_of(record.contender) in libraries])


def over_each(results: Results, point: str, libraries: Sequence[str]) -> Row:
    return {f"Over {LABELS[each]}": over(results.at(point), best(results, point, each)) for each in libraries}
