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


class Span(NamedTuple):
    """One block's or cluster's work. Times are microseconds from the first start."""

    stage: str
    tile: tuple[int, int]
    start: float
    end: float
    waited: float  # in all its waits together
    last_wait_ended: float
    lane: int  # a stage's spans in one lane do not overlap

    @property
    def wait(self) -> tuple[float, float]:
        """The start and length of its waits, drawn as one."""
        start = max(self.start, self.last_wait_ended - self.waited)
        return start, self.last_wait_ended - start


class Timeline:
    def __init__(
        self, names: Sequence[str], tiles: Sequence[np.ndarray], times: Sequence[np.ndarray]
    ) -> None:
        """For each stage: its name, and each ticket's tile and times."""
        origin = min(each[:, STARTED].min() for each in times)
        self._stages = [_spans(*stage, origin) for stage in zip(names, tiles, times, strict=True)]
        self.spans = [span for spans in self._stages for span in spans]

    def save(self, path: str | os.PathLike[str]) -> None:
        """In Chrome's trace format, which Perfetto opens."""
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
        """In the format that the path's suffix names. It needs matplotlib."""
        figure = new_figure(9, 1 + 1.6 * len(self._stages))
        panels = figure.subplots(len(self._stages), sharex=True, squeeze=False)[:, 0]
        for number, (axes, spans) in enumerate(zip(panels, self._stages, strict=True)):
            lanes, (starts, lengths) = (
                [span.lane for span in spans],
                zip(*(span.wait for span in spans), strict=True),
            )
            axes.barh(
                lanes,
                [span.end - span.start for span in spans],
                left=[span.start for span in spans],
                color=f"C{number}",
            )
            axes.barh(lanes, lengths, left=starts, color="0.8")
            axes.set(ylabel=spans[0].stage, yticks=[])
        panels[-1].set_xlabel("microseconds; waits are grey")
        figure.savefig(path)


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
