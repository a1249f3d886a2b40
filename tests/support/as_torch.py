"""Compares a row function with its own body, run by PyTorch on each row."""

import inspect
import math
import warnings

import numpy as np
import pytest

import credit_numba as credit

torch = pytest.importorskip("torch")
F = torch.nn.functional
ROWS, WIDTH = 3, 24
PER_ROW = ("t", "a")


def arguments(dtype=torch.float64):
    """`q` has ties and zeros, `bad` has NaN and infinities, and `p` is probabilities."""
    source = torch.Generator().manual_seed(0)
    x, y, z = torch.randn(3, ROWS, WIDTH, dtype=torch.float64, generator=source)
    bad = z.clone()
    bad[0, 3], bad[1, 5], bad[1, 7], bad[2, 1] = math.nan, math.inf, -math.inf, -math.inf
    floats = {
        "x": x,
        "y": y,
        "q": (z * 2).round() / 2,
        "p": z.softmax(-1),
        "bad": bad,
        "w": y[0] + 2,
        "a": x[:, 0],
    }
    return {name: each.to(dtype).clone() for name, each in floats.items()} | {
        "t": torch.tensor([2, 0, WIDTH - 1]),
        "ids": torch.randint(WIDTH, (ROWS, 20), generator=source),
        "n": torch.randint(-9, 9, (ROWS, WIDTH), generator=source),
        "m": y > 0,
        "k": 3,
        "eps": 0.25,
    }


def function_of(line):
    """Statements with `;` between them, of which the last is the result. It takes the arguments it names."""
    *statements, result = line.split("; ")
    names = [
        name
        for name in arguments()
        if name in compile(line, "<line>", "exec").co_names and f".{name}(" not in line
    ]
    scope = {"torch": torch, "F": F, "nn": torch.nn, "np": np, "math": math, "credit": credit}
    exec("\n    ".join([f"def f({', '.join(names)}):", *statements, f"return {result}"]), scope)
    return scope["f"]


def flat(result):
    return [leaf for each in result for leaf in flat(each)] if isinstance(result, tuple) else [result]


def by_rows(function, given):
    def in_row(name, value, row):
        return (value if name == "w" else value[row]).clone() if torch.is_tensor(value) else value

    with warnings.catch_warnings(action="ignore"):
        rows = [flat(function(*[in_row(*each, row) for each in given.items()])) for row in range(ROWS)]
    return [torch.stack([torch.as_tensor(each) for each in results]) for results in zip(*rows, strict=True)]


def prepared(body, dtype=torch.float64):
    function = function_of(body) if isinstance(body, str) else body
    given = {name: arguments(dtype)[name] for name in inspect.signature(function).parameters}
    return function, credit.rowwise(function, per_row=[name for name in given if name in PER_ROW]), given


def assert_as_torch(body, tolerance=1e-10, dtype=torch.float64, has_gradient=True, device="cpu"):
    """Values, dtypes and gradients. A per-row result has no axis of length 1, and is at least float32."""
    function, op, given = prepared(body, dtype)
    given = {name: each.to(device) if torch.is_tensor(each) else each for name, each in given.items()}
    leaves = [
        each.requires_grad_() for each in given.values() if torch.is_tensor(each) and each.dtype == dtype
    ]
    totals = [0, 0]
    for pair in zip(flat(op(*given.values())), by_rows(function, given), strict=True):
        actual, expected = pair
        if actual.ndim == 1:
            expected = expected.reshape(ROWS).to(
                actual.dtype if expected.is_floating_point() else expected.dtype
            )
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
        upstream = torch.arange(actual.numel(), device=device).cos().view(actual.shape)
        totals = [
            total + (each * upstream).sum() for total, each in zip(totals, (actual, expected), strict=True)
        ]
    if has_gradient and leaves:
        actual, expected = (
            torch.autograd.grad(
                total + 0 * leaves[0].nan_to_num(0, 0, 0).sum(), leaves, materialize_grads=True
            )
            for total in totals
        )
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
