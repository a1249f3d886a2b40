"""When each tile waited and ran, as data, as a file for Perfetto, and as a plot."""

import heapq
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from credit_numba.figures import new_figure
from credit_numba.sync.handle import ENDED, LAST_WAIT_ENDED, STARTED, WAITED

_TALLEST_INCHES, _MOST_NAMES = 20, 100


class Span(NamedTuple):
    """One block's or cluster's work. Times are microseconds from the first start.

    waited: the time in all its waits together.
    lane: its line in the plot. A stage's spans in one lane do not overlap.
    """

    stage: str
    tile: tuple[int, int]
    start: float
    end: float
    waited: float
    last_wait_ended: float
    lane: int

    @property
    def wait(self) -> tuple[float, float]:
        """The start and length of its waits, drawn as one."""
        start = max(self.start, self.last_wait_ended - self.waited)
        return start, self.last_wait_ended - start


class Timeline:
    """When each tile waited and ran. `spans` is a list with a `Span` for each block or cluster."""

    def __init__(
        self, names: Sequence[str], tiles: Sequence[np.ndarray], times: Sequence[np.ndarray]
    ) -> None:
        """For each stage: its name, and each ticket's tile and times."""
        origin = min((each[:, STARTED].min() for each in times), default=0)
        self._stages = [_spans(*stage, origin) for stage in zip(names, tiles, times, strict=True)]
        self.spans = [span for spans in self._stages for span in spans]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it in Chrome's trace format, which Perfetto opens."""
        events: list[dict[str, Any]] = []
        for number, spans in enumerate(self._stages):
            events.append(
                {"ph": "M", "name": "process_name", "pid": number, "args": {"name": spans[0].stage}}
            )
            for span in spans:
                slices = [(f"tile {span.tile}", span.start, span.end - span.start), ("wait", *span.wait)]
                for name, start, length in slices[: 1 + bool(span.waited)]:
                    events.append(
                        {"ph": "X", "name": name, "pid": number, "tid": span.lane, "ts": start, "dur": length}
                    )
        Path(path).write_text(json.dumps({"traceEvents": events}))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw it, in the format that the path's suffix names. It needs matplotlib."""
        stages = max(1, len(self._stages))
        figure = new_figure(9, min(1 + 1.6 * stages, _TALLEST_INCHES))
        axes = figure.subplots()
        from matplotlib.collections import PolyCollection  # `new_figure` has found it

        # Each stage has a band of height 1, which its lanes share. One artist for each bar would be slow.
        runs, waits, colours = [], [], []
        for number, spans in enumerate(self._stages):
            pitch = 0.9 / (1 + max(span.lane for span in spans))
            for span in spans:
                top = number + 0.05 + span.lane * pitch
                runs.append(_bar(span.start, span.end - span.start, top, 0.8 * pitch))
                waits.append(_bar(*span.wait, top, 0.8 * pitch))
            colours += [f"C{number % 10}"] * len(spans)
        axes.add_collection(PolyCollection(runs, facecolors=colours, linewidths=0))
        axes.add_collection(PolyCollection(waits, facecolors="0.8", linewidths=0))
        axes.autoscale_view()
        named = range(0, len(self._stages), -(-stages // _MOST_NAMES))
        names = [self._stages[number][0].stage for number in named]
        axes.set_yticks([number + 0.5 for number in named], names, parse_math=False, usetex=False)
        axes.set(ylim=(stages, 0), xlabel="microseconds; waits are grey")
        figure.savefig(path)


def _bar(left: float, width: float, top: float, height: float) -> list[tuple[float, float]]:
    return [(left, top), (left + width, top), (left + width, top + height), (left, top + height)]


def _spans(name: str, tiles: np.ndarray, times: np.ndarray, origin: int) -> list[Span]:
    spans: list[Span] = []
    lanes: list[tuple[float, int]] = []  # a heap, by when each comes free
    for ticket in np.argsort(times[:, STARTED], kind="stable"):
        start, end, last = ((times[ticket, [STARTED, ENDED, LAST_WAIT_ENDED]] - origin) / 1e3).tolist()
        lane = heapq.heappop(lanes)[1] if lanes and lanes[0][0] <= start else len(lanes)
        heapq.heappush(lanes, (end, lane))
        row, column = tiles[ticket].tolist()
        spans.append(
            Span(name, (row, column), start, end, float(times[ticket, WAITED] / 1e3), max(start, last), lane)
        )
    return spans
