"""Numbers as the page shows them. A partial run leaves gaps, and never an old figure."""

import math
from collections.abc import Iterable

MISSING = "not measured"
RATIO, SHARE = "{:.2f}×", "{:.1%}"


def shown(template: str, value: float | None) -> str:
    return MISSING if value is None or math.isnan(value) else template.format(value)


def span(template: str, values: Iterable[float | None]) -> str:
    known = [value for value in values if value is not None and not math.isnan(value)]
    if not known:
        return MISSING
    return " to ".join(dict.fromkeys(template.format(end(known)) for end in (min, max)))


def shape(lengths: Iterable[int]) -> str:
    return " × ".join(f"{length:,}" for length in lengths)
