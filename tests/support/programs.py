"""Randomly composed row functions. `np` is NumPy, or something that spells the same functions for tensors."""

import numpy
from hypothesis import strategies as st

import credit_numba as credit


def columns(np, x):
    return credit.columns(x) if np is numpy else np.arange(len(x))


# Each keeps values within a few units and has a modest slope, so that errors cannot grow step by step.
STEPS = {
    "add": lambda np, a, b, x: (a + b) / 2,
    "centre": lambda np, a, b, x: (a - np.mean(b)) / 2,
    "multiply": lambda np, a, b, x: a * np.tanh(b),
    "divide": lambda np, a, b, x: a / (1 + b * b),
    "scale": lambda np, a, b, x: a / (1 + np.max(np.abs(b))),
    "softmax": lambda np, a, b, x: np.exp(a - np.max(a)) / np.sum(np.exp(a - np.max(a))),
    "covariance": lambda np, a, b, x: np.sum(a * b * np.ones_like(x)) / (2 * len(x)),
    "variance": lambda np, a, b, x: np.var(a) / 2 - np.min(b) / 2,
    "deviation": lambda np, a, b, x: np.std(a + columns(np, x) % 2 * 8) / 4,
    "maximum": lambda np, a, b, x: np.maximum(a, -b),
    "clip": lambda np, a, b, x: np.clip(a, -0.5, 0.25),
    "where": lambda np, a, b, x: np.where(x > 0, a, b),
    "mask": lambda np, a, b, x: np.where(columns(np, x) % 3 == 1, a, 0.5),
    "count": lambda np, a, b, x: a * (x > 0).sum() / len(x),
    "softplus": lambda np, a, b, x: np.log1p(np.exp(a)) / 2,
    "root": lambda np, a, b, x: np.sqrt(1 + a**2) * np.cos(b) / 2,
    "last": lambda np, a, b, x: (a * np.ones_like(x))[-1],
}
# An operand is counted back from the newest value, so that short programs are deep too.
steps = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 3), st.integers(0, 12)), min_size=1, max_size=8
)


def composed(program, np=numpy):
    def function(x, y, shared, per_row, scalar):
        values = [scalar * per_row, shared, y, x]
        for name, first, second in program:
            values.append(STEPS[name](np, values[-1 - first], values[-1 - second % len(values)], x))
        return values[-1] + 3 * x, np.mean(values[-2] + y) + 5

    return function


def signed(random, shape, dtype):
    """No element is near zero, so neither is the norm of a result."""
    return (random.uniform(0.75, 1.5, shape) * random.choice([-1, 1], shape)).astype(dtype)
