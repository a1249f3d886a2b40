"""Randomly composed row functions. `np` is NumPy, or something that spells the same functions for tensors."""

import functools
from types import SimpleNamespace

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


def assigned(np, a, index, value):
    a = np.copy(a)
    a[index] = value
    return a


def in_groups(np, a, size, function):
    """What does not fill a group stays as it is."""
    whole = len(a) // size * size
    return np.concatenate([function(a[:whole].reshape(-1, size)).ravel(), a[whole:]]) if whole else a


def branch(a, b, condition):
    if condition:
        return a
    return -b


def looped(np, a, b):
    fori_loop = credit.fori_loop if np is numpy else np.fori_loop
    return fori_loop(0, 3, lambda _, state: np.tanh(state - np.mean(state) + b), a)


def group_norm(np, h):
    return h / np.sqrt(1 + np.mean(h * h, axis=1, keepdims=True))


# These take two rows, and `c` for the arguments. Only arguments decide an order or a branch that could make
# a value jump, so rounding cannot.
ROW_STEPS = {
    "cumsum": lambda np, a, b, c: np.cumsum(a, 0) / len(a) + b / 2,
    "reversed cumsum": lambda np, a, b, c: np.flip(np.cumsum(np.flip(a * np.tanh(b)), 0)) / len(a),
    "cumprod": lambda np, a, b, c: np.cumprod(1 + np.tanh(a) / len(a), 0) / 2,
    "running max": lambda np, a, b, c: np.maximum.accumulate(a),
    "running logsumexp": lambda np, a, b, c: np.logaddexp.accumulate(a) / 8,
    "median": lambda np, a, b, c: (a - np.median(b)) / 2,
    "quantile": lambda np, a, b, c: a * np.tanh(np.quantile(b, 0.3)),
    "kth": lambda np, a, b, c: np.maximum(a, np.sort(b)[-c.k] - 1.125),
    "top": lambda np, a, b, c: (a + np.mean(np.sort(b)[-c.k :])) / 2,
    "sort": lambda np, a, b, c: np.sort(a),
    "by order": lambda np, a, b, c: a[np.argsort(c.x, kind="stable")],
    "diff": lambda np, a, b, c: np.concatenate([np.diff(a) / 2, b[:1]]),
    "roll": lambda np, a, b, c: (np.roll(a, 3) + b) / 2,
    "halves": lambda np, a, b, c: np.concatenate([-a[len(a) // 2 :], b[: len(a) // 2]]),
    "pad": lambda np, a, b, c: np.pad(a[1:-2], (2, 1)) + b / 4,
    "every other": lambda np, a, b, c: assigned(np, a, slice(None, None, 2), b[::2] / 2),
    "convolve": lambda np, a, b, c: np.convolve(a, c.taps, "same") / 4,
    "groups of 4": lambda np, a, b, c: in_groups(np, a, 4, lambda h: group_norm(np, h)),
    "groups of 3": lambda np, a, b, c: in_groups(np, a, 3, lambda h: h * c.taps / 2),
    "groups of 32": lambda np, a, b, c: in_groups(np, a, 32, lambda h: group_norm(np, h)),
    "transpose": lambda np, a, b, c: in_groups(np, a, 2, lambda h: h.T),
    "gather": lambda np, a, b, c: (a + np.mean(b[c.ids])) / 2,
    "pick": lambda np, a, b, c: (a + b[c.at]) / 2,
    "ragged": lambda np, a, b, c: (a + np.mean(b[: c.at + 1])) / 2,
    "assign": lambda np, a, b, c: assigned(np, a, c.ids, b[c.ids] / 2),
    "masked assign": lambda np, a, b, c: assigned(np, a, c.x > 1, np.mean(b)),
    "selected": lambda np, a, b, c: a / 2 + np.sum(b[c.x > 0]) / (2 * len(a)),
    "histogram": lambda np, a, b, c: np.bincount(c.bins, a, minlength=4)[c.bins] / len(a) + b / 2,
    "if": lambda np, a, b, c: branch(a, b, c.x[0] > 0),
    "loop": lambda np, a, b, c: looped(np, a, b),
    "dropout": lambda np, a, b, c: np.where(c.noise() < 0.25, b / 2, a),
}
# Their gradients jump where two computed values swap places.
BY_RANK = {"running max", "median", "quantile", "kth", "top", "sort"}
# The shapes that a result may have.
ENDINGS = {
    "row": lambda np, a, c: a,
    "shorter": lambda np, a, c: a[2:] + a[:-2] / 4,
    "longer": lambda np, a, c: np.concatenate([a, a[::3]]),
    "gathered": lambda np, a, c: a[c.ids],
    "groups": lambda np, a, c: a[: len(a) // 4 * 4].reshape(-1, 4),
    "group sums": lambda np, a, c: np.sum((a * a)[: len(a) // 4 * 4].reshape(-1, 4), axis=1),
    "statistics": lambda np, a, c: np.stack([np.mean(a), np.var(a), np.mean(a * c.x)]),
}
row_programs = st.tuples(
    st.lists(
        st.tuples(st.sampled_from([*ROW_STEPS, *STEPS]), st.integers(0, 2), st.integers(0, 12)),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from(list(ENDINGS)),
)
SEED = 11


def draws(x):
    return credit.default_rng(SEED).random(len(x))


def composed_of_rows(program, np=numpy):
    """Outside a row function, the caller gives the row's `draws` as `noise`."""
    steps, ending = program

    def function(x, y, shared, taps, ids, at, k, noise=None):
        drawn = functools.cache(lambda: draws(x) if noise is None else noise)
        bins = (x > 0) * 2 + (y > 0) * 1
        c = SimpleNamespace(x=x, taps=taps, ids=ids, at=at, k=k, bins=bins, noise=drawn)
        values = [shared, y, x]
        for name, first, second in steps:
            a, b = values[-1 - first], values[-1 - second % len(values)]
            value = ROW_STEPS[name](np, a, b, c) if name in ROW_STEPS else STEPS[name](np, a, b, x)
            values.append(value * np.ones_like(x))
        return ENDINGS[ending](np, values[-1] + 3 * x, c), np.mean(values[-2] + y) + 5

    return function
