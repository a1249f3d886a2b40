"""Rows of logits that are hard on a top-k, and what the filters keep of a row, by a float64 sort."""

import numpy as np

ROWS = {
    "normal": lambda x, rng: 3 * x,
    "flat": lambda x, rng: x / 100,
    "constant": lambda x, rng: np.full_like(x, -7),
    "rising": lambda x, rng: np.sort(x),
    "falling": lambda x, rng: -np.sort(x),
    "tied": lambda x, rng: np.rint(x),
    "nearly tied": lambda x, rng: 1 + np.rint(x) * 2.0**-23,
    "mostly masked": lambda x, rng: np.where(x >= np.sort(x)[-min(7, len(x))], x, -np.inf),
    "far from 0": lambda x, rng: x + 1e4,
    "frequent first": lambda x, rng: x - 2 * np.log1p(np.arange(len(x))),
    "over many octaves": lambda x, rng: x * 2.0 ** rng.integers(-100, 0, len(x)),
}


def logits_of(kinds, width, seed=0, dtype=np.float32):
    rng = np.random.default_rng(seed)
    return np.array([ROWS[kind](rng.standard_normal(width), rng) for kind in kinds]).astype(dtype)


def kept_in_order(row, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    """The kept tokens, likeliest first, and their probabilities."""
    row = row.astype(np.float64)
    order = np.argsort(-row, kind="stable")[: 1 if temperature == 0 else top_k or None]
    order = order[row[order] > -np.inf]
    weights = np.exp((row[order] - row.max()) / (temperature or 1))
    is_kept = weights >= min(min_p, 1)
    if top_p < 1:
        is_kept[1:] &= np.cumsum(weights)[:-1] < top_p * weights.sum()
    return order[is_kept], weights[is_kept] / weights[is_kept].sum()
