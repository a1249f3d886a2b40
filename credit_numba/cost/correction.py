"""A learned correction to the bounds' time: the mean of a few tiny networks.

Near the best schedule the bounds are good to several percent, and the rivals are closer than that. The
networks see how a schedule fills the GPU, and not what the function computes: given that too, they
chose worse for functions that they had not met.
"""

from collections.abc import Sequence

import numpy as np

from credit_numba.cost.bounds import Bounds
from credit_numba.cost.features import Column

# The correction's logarithm stays within this, so that on unfamiliar GPUs and shapes the bounds decide.
REACH = 0.4


def inputs(bounds: Bounds) -> np.ndarray:
    """The network's inputs, as `[schedules, inputs]`."""
    features, fill = bounds.features, bounds.occupancy
    holds = features.held_vectors > 0
    logarithms = [
        bounds.seconds,
        fill.blocks_per_multiprocessor,
        fill.waves,
        fill.busiest,
        fill.together * features.threads,
        fill.thread_vectors,
        fill.round_trips,
        fill.team,
        1 + fill.block_elements * features.read_bytes,
        1 + bounds.partial_lines,
        features.cluster,
        features.threads,
        features.split,
    ]
    plain = [
        *bounds.limits / bounds.seconds,
        bounds.hit_rate,
        bounds.prefetched,
        bounds.room,
        bounds.working / (bounds.working + bounds.waiting),
        np.minimum(3, fill.waves),
        np.minimum(1, 3 / fill.waves) * (np.ceil(fill.waves) - fill.waves),
        np.minimum(1, fill.waves * fill.blocks_per_multiprocessor),
        fill.slice_vectors / (fill.thread_vectors * fill.team),
        holds * (1 - fill.thread_vectors / np.maximum(1, features.held_vectors)),
        fill.held_registers,
        holds,
        features.tile_bytes > 0,
        features.kept_arrays * features.loading_passes > 0,
        features.cluster > 1,
        features.rows_per_block > 1,
        fill.launches > 1,
        features.two_barriers,
        features.prefetches,
    ]
    return np.concatenate([np.log(logarithms), plain]).T.astype(np.float32, order="C")


def factor(inputs: np.ndarray, weights: Sequence[np.ndarray]) -> Column:
    """`weights` has the range of inputs seen in training, then each layer's matrices and biases."""
    lowest, highest, *layers = weights
    values = np.clip(inputs, lowest, highest)
    for matrix, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
        values = values @ matrix
        values += bias
        np.maximum(values, 0, out=values)
    return np.exp(REACH * np.tanh(values @ layers[-2] + layers[-1]).mean(axis=(0, 2)))
