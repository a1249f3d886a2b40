"""The linear head."""

from collections.abc import Callable

from bench.harness.markdown import table
from bench.head.results import OURS, Measured
from bench.page.figures import MISSING, shape
from bench.page.saved import Saved

_CHUNKED = f"{OURS}, chunk_size="


def _by_shape(saved: Saved) -> dict[str, list[Measured]]:
    found: dict[str, list[Measured]] = {}
    for each in saved.head.measured:
        found.setdefault(shape(each.shape), []).append(each)
    return found


def _cell(each: Measured | None) -> str:
    if each is None or not (each.ms and each.ours_ms and each.peak_bytes):
        return MISSING
    time = f"{each.ms:.1f} ms" if each.contender == OURS else f"{each.ms / each.ours_ms:.2f}×"
    return f"{time}, {each.peak_bytes / 2**30:.1f} GiB" + " (inaccurate)" * (not each.is_right)


def _line(saved: Saved, title: str, accept: Callable[[Measured], bool]) -> list[str]:
    """At each shape, the quickest of the accepted contenders."""

    def quickest(measured: list[Measured]) -> Measured | None:
        ratios = {
            each.ms / each.ours_ms: each for each in measured if each.ms and each.ours_ms and accept(each)
        }
        return ratios[min(ratios)] if ratios else None

    return [title, *(_cell(quickest(each)) for each in _by_shape(saved).values())]


def overview(saved: Saved) -> str:
    def named(name: str) -> list[str]:
        return _line(saved, name, lambda each: each.contender == name)

    rows = [
        *map(named, (OURS, "torch.compile", "Eager PyTorch", "Liger, defaults")),
        _line(saved, "Liger's quickest in 4 chunks", lambda each: "4 chunks" in each.contender),
        _line(saved, "Liger's quickest", lambda each: each.contender.startswith("Liger")),
        named("Cut Cross Entropy"),
    ]
    return table(["Time over ours, and peak memory", *_by_shape(saved)], rows)


def chunks(saved: Saved) -> str:
    def count_of(each: Measured) -> int | None:
        is_ours = each.contender.startswith(_CHUNKED)
        return -(-each.shape[0] // int(each.contender.removeprefix(_CHUNKED))) if is_ours else None

    def line(count: int) -> list[str]:
        return _line(saved, str(count), lambda each: count_of(each) == count)

    counts = sorted({count for each in saved.head.measured if (count := count_of(each))})
    return table(["Chunks", *_by_shape(saved)], list(map(line, counts)))
