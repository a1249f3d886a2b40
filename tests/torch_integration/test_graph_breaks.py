"""In a compiled function, a call that is no node of the graph runs as it does outside, and is not traced."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.testing import assert_close
from tests.dispatch.launch_cache.test_shortcuts import scale
from tests.dispatch.test_arrays_driver import doubling, first
from tests.support.compiling import compiled  # noqa: F401
from tests.support.fake_driver import fake  # noqa: F401
from tests.support.pipelined import mlp_case

# ruff: noqa: F811
torch = pytest.importorskip("torch")
PIPELINE = doubling()


def test_numpy_arrays(backend, compiled):
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    shares, doubled = np.zeros_like(x), np.zeros_like(x)
    pipeline, case = doubling(), mlp_case(2)

    @compiled
    def step():
        ops.softmax(x, out=shares)
        pipeline(x=x, y=doubled, delay=0)
        pipeline.check()
        return ops.logsumexp(x), case()

    totals, product = step()
    exact = np.exp(x.astype(np.float64))
    assert_close(shares, exact / exact.sum(-1, keepdims=True))
    assert_close(totals, np.log(exact.sum(-1)))
    assert (doubled == 2 * x).all()
    assert (product == case()).all()


QUESTIONS = {
    "schedule": lambda x, y: ops.softmax.schedule(x),
    "explain": lambda x, y: ops.softmax.explain(x).schedule,
    "an op's PTX": lambda x, y: ops.softmax.ptx(x).count(".entry"),
    "a kernel's PTX": lambda x, y: first.ptx(x, y).count(".entry"),
    "a pipeline's PTX": lambda x, y: len(PIPELINE.ptx(x=x, y=y, delay=0)),
    "trace": lambda x, y: type(PIPELINE.trace(x=x, y=y, delay=0)),
}


@pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
def test_questions_get_the_same_answers(ask):
    x, y = np.ones((2, 2, 4), np.float32)
    assert torch.compile(ask, backend="eager")(x, y) == ask(x, y)


def test_a_report_is_not_traced():
    graphs, x = [], np.ones((2, 4), np.float32)
    explanation = ops.softmax.explain(x)
    report = torch.compile(lambda: str(explanation), backend=lambda graph, _: graphs.append(graph) or graph)
    assert report() == str(explanation)
    assert not graphs


@pytest.mark.parametrize("grid", [2, np.int64(2), [2, 1]], ids=["int", "NumPy", "list"])
def test_a_new_kernel_after_a_used_one(backend, compiled, grid):
    used, new = credit.jit(scale.py_func), credit.jit(scale.py_func)

    @compiled
    def step(x):
        y = x + 1
        used[grid, 4](y, 0.5, None)
        used[grid, 4](y, 0.5, None)
        new[grid, 4](y, 3.0, None)
        return y

    assert (step(torch.ones(8, device="cuda" if backend == "gpu" else "cpu")) == 1.5).all()


CALLS = {
    "op": lambda x, y, pipeline: ops.softmax(x, out=y),
    "kernel": lambda x, y, pipeline: first[1, 1](x, y),
    "pipeline": lambda x, y, pipeline: (pipeline(x=x, y=y, delay=0), pipeline.check()),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_device_arrays_get_the_same_launches(fake, compiled, call):
    with fake.on(0):
        x, y, pipeline = fake.array((2, 4), np.float32), fake.array((2, 4), np.float32), doubling()
        call(x, y, pipeline)
        outside = [each.function for each in fake.launches]
        compiled(call)(x, y, pipeline)
    assert outside
    assert [each.function for each in fake.launches] == 2 * outside


@pytest.mark.gpu
def test_warm_launches_and_tuning_on_tensors(compiled):
    @compiled
    def step(x):
        scale[2, 32](y := x + 1, 0.5, None)
        return y * 3

    for _ in range(3):
        assert (step(torch.ones(64, device="cuda")) == 3).all()
    x = torch.ones(4, 96, device="cuda")
    assert compiled(lambda: ops.log_softmax.tune(x, candidates=2))() == ops.log_softmax.schedule(x)
