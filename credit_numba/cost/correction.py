"""A learned correction to the bounds' time: the mean of a few tiny networks.

Near the best schedule the bounds are good to several percent, and the rivals are closer than that. The
networks see how a schedule fills the GPU, and not what the function computes: given that too, they
chose worse for functions that they had not met.
"""

from collections.abc import Sequence

import numpy as np

from credit_numba.cost.features import Column

# The correction's logarithm stays within this, so that on unfamiliar GPUs and shapes the bounds decide.
REACH = 0.4
_AT_ONCE = 128  # schedules. For larger products BLAS starts threads, which can take longer than the choice.


def inputs(signs: Sequence[Column]) -> np.ndarray:
    """As `[schedules, inputs]`."""
    return np.array(signs, np.float32).T.copy()


def factor(inputs: np.ndarray, weights: Sequence[np.ndarray]) -> Column:
    """`weights` has the range of inputs seen in training, then each layer's matrices and biases."""
    starts = range(0, len(inputs), _AT_ONCE)
    return np.concatenate([_factor(inputs[first : first + _AT_ONCE], *weights) for first in starts])


def _factor(inputs: np.ndarray, lowest: np.ndarray, highest: np.ndarray, *layers: np.ndarray) -> Column:
    values = np.clip(inputs, lowest, highest)
    for matrix, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
        values = values @ matrix
        values += bias
        np.maximum(values, 0, out=values)
    logarithms = REACH * np.tanh(values @ layers[-2] + layers[-1]).mean(axis=(0, 2))
    # Of a kind of kernel that no sweep had, the networks know nothing.
    is_new = inputs[:, (lowest == 0) & (highest == 0)].any(axis=1)
    return np.exp(logarithms * ~is_new)
