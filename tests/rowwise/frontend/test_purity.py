"""A body is traced once, so what would differ from run to run is refused."""

import cProfile
import datetime
import functools
import gc
import logging
import os
import random
import secrets
import sys
import time
import types
import uuid

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.errors import RowFunctionError
from credit_numba.rowwise.frontend import purity
from tests.support.routes import without_kernels  # noqa: F401

X = np.float32([[3, 4, 5]])
GENERATOR = np.random.default_rng(0)
HOLDER = types.SimpleNamespace(generators={"noise": np.random.RandomState(0)})
NORMAL = functools.partial(GENERATOR.normal, 0)
cached_generator = functools.cache(np.random.default_rng)
cached_generator()


def generator():
    return GENERATOR


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.rand(),
        lambda: np.random.randint(1) + np.random.randn(),
        lambda: np.random.standard_normal(3),
        lambda: np.random.default_rng().random(),
        lambda: GENERATOR.integers(2),
        lambda: GENERATOR.spawn(1)[0].random(),
        lambda: HOLDER.generators["noise"].rand(),
        lambda: NORMAL(),
        lambda: generator().random(),
        lambda: cached_generator().random(),
        lambda: random.random() < 2,
        lambda: random.choice([1, 2]),
        lambda: random.Random().uniform(0, 1),
        lambda: secrets.randbelow(2),
        lambda: os.urandom(1)[0],
        lambda: uuid.uuid4().int % 2,
    ],
)
def test_random_numbers_are_refused(draw):
    with pytest.raises(RowFunctionError, match="draw the numbers outside") as caught:
        credit.rowwise(lambda x: x + draw())(X)
    assert __file__ in str(caught.value)


def test_pytorchs_random_numbers_are_refused():
    torch = pytest.importorskip("torch")
    for draw in (
        lambda: torch.rand(()),
        lambda: torch.randint(2, ()),
        lambda: torch.empty(()).normal_(),
        lambda: torch.nn.functional.dropout(torch.ones(())),
        lambda: torch.distributions.Normal(0, 1).sample(),
    ):
        with pytest.raises(RowFunctionError, match="draw the numbers outside"):
            credit.rowwise(lambda x, draw: x + draw().item())(X, draw)


def test_a_tensor_from_outside_cannot_lose_its_gradient():
    scale = pytest.importorskip("torch").ones((), requires_grad=True)
    with pytest.raises(RowFunctionError, match="pass it as an argument"):
        credit.rowwise(lambda x: x * scale)(X)


@pytest.mark.parametrize(
    "read", [lambda: time.time(), lambda: time.perf_counter_ns(), lambda: datetime.datetime.now().year]
)
def test_clocks_are_refused(read):
    with pytest.raises(RowFunctionError, match="the time read in it would never change"):
        credit.rowwise(lambda x: x + read())(X)


def test_what_does_not_reach_the_result_is_allowed():
    def function(x, training):
        logging.getLogger(__name__).warning("tracing")
        gc.collect(0)
        return x + GENERATOR.random() if training else x + np.random.default_rng(1).random()

    gc.callbacks.append(lambda phase, info: time.time())
    try:
        np.testing.assert_allclose(credit.rowwise(function)(X, False), function(X, False))
    finally:
        gc.callbacks.pop()


def test_a_profiler_carries_on():
    def afterwards():
        pass

    with cProfile.Profile() as profile:
        credit.rowwise(lambda x: -x)(X)
        afterwards()
    assert afterwards.__code__ in [entry.code for entry in profile.getstats()]
    assert sys.getprofile() is None


def test_the_search_for_generators_grows_with_the_body(monkeypatch):
    """Each call of a helper must not search all that its earlier calls did."""
    lookups = []
    monkeypatch.setattr(purity, "_attribute", lambda value, name: lookups.append(value))

    def link(chain):
        return chain, types.SimpleNamespace()

    def body(x):
        chain = None
        for _ in range(200):
            chain = link(chain)
        return x * 2

    assert credit.rowwise(body)(np.ones(2, np.float32)).tolist() == [2, 2]
    assert 200 < len(lookups) < 2000
