"""The profitability model of the CREDIT paper (Li, Huang and Ogras, arXiv:2609.01864), as published.

It predicts the paper's two-barrier kernel from one timing of the one-block kernel. Times are in seconds.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

_PARTIAL_BYTES = 4


class Rates(NamedTuple):
    """The last three are bytes per cycle, for one block."""

    multiprocessors: int
    clock_hz: float
    shared_read: float
    shared_store: float
    remote_store: float


class Counts(NamedTuple):
    """The first three are bytes per element."""

    total: int  # that the one-block kernel moves
    reread: int  # of those, what staging saves
    staged: int
    partials: tuple[int, ...]  # in each stage


class Terms(NamedTuple):
    saved: float
    control: float  # launching clusters, and their barriers
    replay: float  # reading the slices back from shared memory
    deposit: float  # storing them there, where that is slower than they arrive
    push: float  # the all-gather

    @property
    def gain(self) -> float:
        return self.saved - self.control - self.replay - self.deposit - self.push


class Prediction(NamedTuple):
    terms: dict[int, Terms]  # by cluster size

    @property
    def cluster(self) -> int:
        """The size that gains most, or 1 if none gains."""
        gains = {1: 0.0} | {size: terms.gain for size, terms in self.terms.items()}
        return max(gains, key=gains.__getitem__)

    @property
    def pays(self) -> bool:
        return self.cluster > 1


def screen(counts: Counts) -> str | None:
    """Why no cluster can pay at any width, if the function's structure already shows it."""
    if not counts.partials:
        return "it is elementwise, so there is nothing to reread"
    return None if counts.reread else "it reads each row once, so there is nothing to reread"


def predict(
    one_block_time: float, rows: int, width: int, counts: Counts, rates: Rates, control: Mapping[int, float]
) -> Prediction:
    """`control` has, for each legal cluster size, a work-free kernel's time beyond its one-block twin's."""
    input_rate = rows * width * counts.total / (one_block_time * rates.clock_hz * rates.multiprocessors)

    def terms(size: int) -> Terms:
        waves = math.ceil(rows / (rates.multiprocessors // size))
        slice_bytes = math.ceil(width / size) * counts.staged
        pushed_bytes = _PARTIAL_BYTES * (size - 1) * sum(counts.partials)
        seconds_per_cycle = waves / rates.clock_hz  # each wave spends that cycle again
        return Terms(
            saved=one_block_time * counts.reread / counts.total,
            control=max(0.0, control[size]),
            replay=seconds_per_cycle * slice_bytes / rates.shared_read,
            deposit=seconds_per_cycle * slice_bytes * max(0.0, 1 / rates.shared_store - 1 / input_rate),
            push=seconds_per_cycle * pushed_bytes / rates.remote_store,
        )

    return Prediction({size: terms(size) for size in control})


def crossover(predictions: Mapping[int, Prediction]) -> int | None:
    """The smallest of these widths at which a cluster pays."""
    return min((width for width, prediction in predictions.items() if prediction.pays), default=None)
