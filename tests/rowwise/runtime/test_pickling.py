"""Row functions and their gradients load in another process."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.errors import ArgumentError
from credit_numba.rowwise import pickling
from tests.support.routes import without_kernels  # noqa: F401

WRITER = """
import pickle, sys
import numpy as np
from numba import cloudpickle
from plain import triple
import credit_numba as credit

scale = 2
@credit.rowwise
def inner(x): return x * scale
@credit.rowwise(per_row="k")
def outer(x, k, *, power=1): return (inner(x) * k) ** power

outer(np.ones((1, 3)), np.ones(1))
for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
    assert pickle.loads(pickle.dumps(outer, protocol)) is outer
by_value = [outer, credit.grad(outer), credit.rowwise(lambda x: -x)]
plain = credit.rowwise(triple)
sys.stdout.buffer.write(cloudpickle.dumps(by_value) + pickle.dumps([plain, credit.grad(plain)]))
"""


def test_in_another_process(tmp_path, monkeypatch):
    (tmp_path / "plain.py").write_text("def triple(x): return 3 * x")
    (tmp_path / "writer.py").write_text(WRITER)
    monkeypatch.syspath_prepend(tmp_path)
    written = subprocess.run([sys.executable, tmp_path / "writer.py"], capture_output=True, check=True)
    stream = io.BytesIO(written.stdout)
    (outer, gradient, negate), (plain, plain_gradient) = pickle.load(stream), pickle.load(stream)
    x, k = np.ones((2, 2)), np.array([1.0, 5.0])
    assert outer.__qualname__ == "outer"
    assert outer(x, k).tolist() == gradient(x, k, upstream=1.0).tolist() == [[2, 2], [10, 10]]
    assert (negate(x) == -1).all()
    assert (plain(x) == 3).all() and (plain_gradient(x, upstream=1.0) == 3).all()


@credit.rowwise
def named(x):
    return x


def test_one_that_a_module_names_stays_the_same_object():
    assert pickle.loads(pickle.dumps(credit.grad(named))) is credit.grad(named)


def test_a_later_format_is_refused():
    with pytest.raises(ArgumentError, match="format 2; upgrade"):
        pickling.load(2, abs, ())
