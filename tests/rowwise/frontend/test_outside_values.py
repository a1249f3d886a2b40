"""A row function follows the globals, closures, attributes and helpers that it reads, as Python would."""

import collections
import copy
import dataclasses
import enum
import functools
import gc
import itertools
import logging
import os
import sys
import types
import weakref

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import sync
from credit_numba.errors import RowFunctionError
from credit_numba.rowwise.runtime.op_impl import impl
from credit_numba.rowwise.runtime.plan import Plan
from tests.support.fake_driver import fake  # noqa: F401
from tests.support.routes import numpy_route

X = np.array([[3, 4, 5]], np.float32)

# Each defines `f`, which multiplies by 2, and then changes that to 3.
CHANGES = {
    "a global": ("k = 2\nf = lambda x: x * k", "k = 3"),
    "a global in a comprehension": ("k = 2\nf = lambda x: sum([x * k for _ in (0,)])", "k = 3"),
    "a branch": ("on = False\nf = lambda x: x * 3 if on else x + x", "on = True"),
    "a builtin that gets shadowed": ("f = lambda x: x * abs(2)", "abs = lambda k: 3"),
    "a closure": (
        "def make(k):\n  return lambda x: x * k\nf = make(2)",
        "f.__closure__[0].cell_contents = 3",
    ),
    "a default": ("def f(x, k=2): return x * k", "f.__defaults__ = (3,)"),
    "a keyword default": ("def f(x, *, k=2): return x * k", "f.__kwdefaults__['k'] = 3"),
    "its code": ("f = lambda x: x * 2", "f.__code__ = (lambda x: x * 3).__code__"),
    "a helper": ("g = lambda x: x * 2\nf = lambda x: g(x)", "g = lambda x: x * 3"),
    "a helper's global": ("k = 2\ng = lambda x: x * k\nf = lambda x: g(x)", "k = 3"),
    "a helper's default": (
        "def g(x, k=[2]): return x * k[0]\nf = lambda x: g(x)",
        "g.__defaults__[0][0] = 3",
    ),
    "a function's attribute": ("def g(): pass\ng.k = 2\nf = lambda x: x * (g or 0).k", "g.k = 3"),
    "a default function": ("k = 2\ndef f(x, g=lambda x: x * k): return g(x)", "k = 3"),
    "a decorated helper": ("k = 2\ng = np.errstate(all='ignore')(lambda: k)\nf = lambda x: x * g()", "k = 3"),
    "a cached helper": (
        "k = 2\ng = functools.cache(lambda: k)\nf = lambda x: x * g()",
        "k = 3; g.cache_clear()",
    ),
    "a row function": ("k = 2\ng = credit.rowwise(lambda x: x * k)\nf = lambda x: g(x)", "k = 3"),
    "an attribute": ("c = Bag(a=Bag(k=2))\nf = lambda x: x * c.a.k", "c.a.k = 3"),
    "an object handed on": ("c = Bag(k=2)\ng = lambda c: c.k\nf = lambda x: x * g(c)", "c.k = 3"),
    "one of two objects": ("a, b = Bag(k=2), Bag(k=0)\nf = lambda x: x * (a if len(x) else b).k", "a.k = 3"),
    "a computed name": ("c = Bag(k1=2)\nf = lambda x: x * getattr(c, f'k{x.ndim}')", "c.k1 = 3"),
    "a new attribute": ("c = Bag()\nf = lambda x: x * getattr(c, 'k', 2)", "c.k = 3"),
    "a module": ("m = types.ModuleType('m'); m.k = 2\nf = lambda x: x * m.k", "m.k = 3"),
    "a module handed on": ("m = types.ModuleType('m'); m.k = 2\nf = lambda x: x * [m][0].k", "m.k = 3"),
    "a class": ("class C: k = 2\nf = lambda x: x * C.k", "C.k = 3"),
    "a new instance": ("k = 2\nclass C:\n  def __init__(self): self.v = k\nf = lambda x: x * C().v", "k = 3"),
    "a property": ("k = 2\nclass C:\n  v = property(lambda s: k)\nc = C()\nf = lambda x: x * c.v", "k = 3"),
    "slots": ("class C: __slots__ = ['k']\nc = C(); c.k = 2\nf = lambda x: x * [c][0].k", "c.k = 3"),
    "a dataclass": (
        "C = dataclasses.make_dataclass('C', 'k')\nc = C(2)\nf = lambda x: x * [c][0].k",
        "c.k = 3",
    ),
    "a named tuple": (
        "c = collections.namedtuple('C', 'k')([2])\nf = lambda x: x * (c or 0).k[0]",
        "c.k[0] = 3",
    ),
    "an enum": ("E = enum.Enum('E', 'A B C')\ne = E.B\nf = lambda x: x * (e or 0).value", "e = E.C"),
    "an operator": ("k = 2\nclass C:\n  def __neg__(s): return k\nc = C()\nf = lambda x: x * -c", "k = 3"),
    "a dict": ("d = {'k': 2}\nf = lambda x: x * d['k']", "d['k'] = 3"),
    "a dict's method": ("d = {}\nf = lambda x: x * d.get('k', 2)", "d['k'] = 3"),
    "a list": ("ks = [1, 1]\nf = lambda x: x * sum(ks)", "ks.append(1)"),
    "a set": ("s = {0, 1}\nf = lambda x: x * len(s)", "s.add(2)"),
    "a long list": ("ks = [2] * 10000\nf = lambda x: x * ks[len(x)]", "ks[3] = 3"),
    "an array": ("a = np.array([2.0])\nf = lambda x: x * a[0]", "a += 1"),
    "a 0-d array": ("a = np.array(2.0)\nf = lambda x: x * a", "a[()] = 3"),
    "a large array": ("a = np.full(2**18, 2.0)\nf = lambda x: x * a[7]", "a[7] = 3"),
    "a partial": ("f = functools.partial(lambda x, k: x * k, k=2)", "f.keywords['k'] = 3"),
    "a partial's argument": ("c = Bag(k=2)\nf = functools.partial(lambda c, x: x * c.k, c)", "c.k = 3"),
    "a method": ("class C:\n  def m(s, x): return x * s.k\nc = C(); c.k = 2; f = c.m", "c.k = 3"),
    "a base's method": (
        "class B:\n  def m(s): return s.k\nclass C(B):\n  def m(s, x): return x * super().m()\n"
        "c = C(); c.k = 2; f = c.m",
        "c.k = 3",
    ),
    "a callable object": ("class C:\n  k = 2\n  def __call__(s, x): return x * s.k\nf = C()", "f.k = 3"),
    "globals()": ("k = 2\nf = lambda x: x * globals()['k']", "k = 3"),
    "the environment": ("f = lambda x: x * int(os.getenv('ROW_SCALE', 2))", "os.environ['ROW_SCALE'] = '3'"),
}


@pytest.fixture
def on_numpy():
    with numpy_route():
        yield


def defined(source):
    modules = collections, dataclasses, enum, functools, os, types
    names = {each.__name__: each for each in modules}
    exec(
        source,
        scope := names | {"np": np, "credit": credit, "Bag": types.SimpleNamespace, "__name__": __name__},
    )
    return scope


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_shows_in_the_next_call_and_its_gradient(name, on_numpy, monkeypatch):
    monkeypatch.setenv("ROW_SCALE", "2")
    scope = defined(CHANGES[name][0])
    op = credit.rowwise(scope["f"])
    assert op(X).tolist() == [[6, 8, 10]]
    assert credit.grad(op)(X, upstream=1.0).tolist() == [[2, 2, 2]]
    exec(CHANGES[name][1], scope)
    assert op(X).tolist() == [[9, 12, 15]]
    assert credit.grad(op)(X, upstream=1.0).tolist() == [[3, 3, 3]]


def test_only_values_that_cannot_be_compared_are_traced_on_every_call():
    ops = {name: credit.rowwise(defined(source)["f"]) for name, (source, _) in CHANGES.items()}
    assert {name for name, op in ops.items() if op._watched.snapshot().reads.obstacle} == {
        *("a decorated helper", "a cached helper", "a long list", "a large array"),
        *("globals()", "the environment"),
    }


def test_a_new_value_reuses_the_kernel(backend):
    op = credit.rowwise(lambda x: x * scale)
    for scale in (3.0, 5.0, 3.0, 0.0, -0.0):
        assert op(X).tobytes() == (X * scale).tobytes()
    assert len(impl(op)._sources) == 1


def test_a_function_that_is_passed_in_is_followed(on_numpy):
    op = credit.rowwise(lambda x, activation: activation(x))

    def scaled(x):
        return x * scale

    for scale in (2, 3):
        assert (op(X, scaled) == X * scale).all()


def test_a_change_may_alter_the_results_dtype_and_count(on_numpy):
    op = credit.rowwise(lambda x: (x.astype(np.float16), x.sum()) if both else x)
    both = False
    assert op(X).dtype == np.float32
    both = True
    assert [each.dtype for each in op(X)] == [np.float16, np.float32]


def test_the_body_runs_once_while_what_it_reads_stays_the_same(on_numpy):
    runs, config = [], {"scale": 2.5, "step": 0}

    @credit.rowwise
    def op(x):
        runs.append(1)
        logging.getLogger(__name__).debug("traced")
        return np.exp(x) * config["scale"]

    for config["step"] in range(3):
        config["scale"] = float("2.5")
        op(X), credit.grad(op)(X, upstream=X)
    assert len(runs) == 1


def test_a_body_may_count_its_runs_or_keep_a_memo(on_numpy):
    count, memo = 0, {}

    @credit.rowwise
    def op(x):
        nonlocal count
        count += 1
        return x * memo.setdefault(len(x), 2)

    assert (op(X) == 2 * X).all()
    before = count
    assert (op(X) == 2 * X).all() and count == before
    memo[3] = 3
    assert (op(X) == 3 * X).all()


def test_a_body_that_differs_from_row_to_row_is_refused(on_numpy):
    counter, values = itertools.count(), [1, 2, 3]
    with pytest.raises(RowFunctionError, match=r"itertools\.count.*pass it as an argument"):
        credit.rowwise(lambda x: x + next(counter))(X)
    with pytest.raises(RowFunctionError, match="a value that it changes itself"):
        credit.rowwise(lambda x: x + values.pop())(X)


def test_a_value_that_changes_on_every_step_keeps_few_plans(on_numpy):
    def count_plans():
        gc.collect()
        return sum(type(each) is Plan for each in gc.get_objects())

    op, before = credit.rowwise(lambda x: x * rate), count_plans()
    for rate in range(100):
        assert op(X)[0, 0] == 3 * rate
    assert count_plans() - before <= 40


def test_an_array_default_is_an_argument_and_needs_no_new_trace(on_numpy):
    weight, runs = np.ones(2**18), []

    def weighted(x, w=weight, *, v=weight):
        runs.append(1)
        return x * w * v

    for op in map(credit.rowwise, (weighted, functools.partial(weighted, v=weight))):
        for weight[:] in (2, 3):
            assert (op(np.ones_like(weight)) == weight**2).all()
    assert len(runs) == 2


def test_a_copied_object_s_row_functions_read_the_copy(on_numpy):
    class Model:
        def __init__(self):
            self.scale, self.op = 2, credit.rowwise(self.scaled)
            self.gradient = credit.grad(self.op)

        def scaled(self, x):
            return x * self.scale

    twin = copy.deepcopy(model := Model())
    twin.scale = 3
    assert (model.op(X) == 2 * X).all() and (twin.op(X) == 3 * X).all()
    assert (twin.gradient(X, upstream=1.0) == 3).all()


def test_deep_data_needs_no_deep_stack(on_numpy):
    nested = functools.reduce(lambda inner, _: [inner], range(2 * sys.getrecursionlimit()), [])
    assert (credit.rowwise(lambda x: x * len(nested))(X) == X).all()


def test_a_pipeline_stage_follows_a_change(backend):
    stage = sync.RowStage(credit.rowwise(lambda x: x * scale), ["x"], out=["y"], rows=1, tile_rows=1)
    pipeline, y = sync.Pipeline([stage], []), np.zeros_like(X)
    for scale in (3.0, 5.0):
        pipeline(x=X, y=y)
        assert (y == X * scale).all()


def test_parameters_may_be_named_self_or_be_positional_only(on_numpy):
    op = credit.rowwise(lambda x, /, self, k=2.0: x * self * k)
    assert (op(X, self=X) == 2 * X * X).all()
    assert (credit.grad(op, ("x", "self"))(X, self=X, upstream=1.0)[1] == 2 * X).all()
    assert op.schedule(X, self=X) == op.schedule(X, X)
    assert "lambda" in str(op.explain(X, self=X))


def test_a_users_function_does_not_keep_the_arrays_that_it_was_traced_with(fake):  # noqa: F811
    function = credit.rowwise(lambda x, k: x[:k] + 1)
    with fake.on(0):
        array = weakref.ref(x := fake.array((8, 64)))
        function(x, 3), credit.grad(function)(x, 3, upstream=1.0), function(x, 3, axis=0)
    del x
    gc.collect()
    assert array() is None
