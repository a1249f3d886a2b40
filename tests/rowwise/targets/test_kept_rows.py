"""A costly computed row stays on chip, and later passes read it back."""

import numpy as np

import credit_numba as credit
from credit_numba import Schedule, ops
from credit_numba.kernel.buffer import blank
from credit_numba.testing import assert_close
from tests.cases.forms import FORMS
from tests.support.compare import BFLOAT16

LOGITS = blank((4096, 151936), BFLOAT16)


@credit.rowwise
def entropy(x):
    e = np.exp(x - x.max())
    p = e / e.sum()
    return -(p * np.log(p + 1e-12)).sum()


@credit.rowwise
def sharpened(x):
    powers = np.abs(x) ** 1.7
    return powers / powers.sum()


def ranked_with_a_row(op, x):
    """For each of the candidates that `tune` would time, whether it keeps a computed row."""
    return ["a computed row" in each["on_chip"] for each in op.explain(x).as_dict()["candidates"]]


def test_a_kept_row_gives_the_same_results(backend):
    x = np.random.default_rng(0).standard_normal((2, 301), np.float32)
    schedule, exact = Schedule(2, 32, "shared", retain=2), x.astype(np.float64)
    assert (
        sharpened.schedule(x, schedule=schedule).retain == entropy.schedule(x, schedule=schedule).retain == 2
    )
    p, powers = np.exp(exact) / np.exp(exact).sum(-1, keepdims=True), np.abs(exact) ** 1.7
    assert_close(entropy(x, schedule=schedule), -(p * np.log(p + 1e-12)).sum(-1))
    assert_close(sharpened(x, out=x, schedule=schedule), powers / powers.sum(-1, keepdims=True))


def test_jensen_shannon_keeps_a_row_for_its_gradient(backend):
    form, schedule = FORMS["jsd_with_grad"], Schedule(1, 32, "shared", retain=3)
    sample = form.sample(90)
    assert form.op.schedule(**sample, schedule=schedule).retain == 3
    form.check(form(sample, schedule=schedule), form.expected(sample))


def test_a_kept_row_is_computed_once():
    x = np.empty((8, 4096), np.float32)
    again, once = (entropy.ptx(x, schedule=Schedule(1, 128, "shared", retain=count)) for count in (1, 2))
    assert 0 < 2 * once.count("ex2.approx") == again.count("ex2.approx")


def test_only_long_arithmetic_ranks_a_kept_row():
    place = ranked_with_a_row(entropy, LOGITS).index(True)
    assert place > 0
    assert any(ranked_with_a_row(sharpened, blank((8192, 16384), BFLOAT16))[:8])
    assert not any(ranked_with_a_row(ops.softmax, LOGITS))
    assert entropy.schedule(LOGITS).retain == 1
    kept = Schedule(**entropy.explain(LOGITS).as_dict()["candidates"][place]["schedule"])
    assert entropy.schedule(LOGITS, schedule=kept) == kept
