"""`out=` in a second map of an input's file."""

import tempfile

import numpy as np
import pytest
from scipy.special import softmax

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError
from credit_numba.testing import assert_close
from tests.support.routes import without_kernels  # noqa: F401

X = np.random.default_rng(0).normal(size=(8, 6, 200))


@pytest.fixture
def path(tmp_path):
    X.tofile(path := tmp_path / "x")
    return path


def mapped(path, mode, first=0, rows=8):
    return np.memmap(path, X.dtype, mode, first * X[0].nbytes, (rows, *X.shape[1:]))


@pytest.mark.parametrize("name", ["the same", "a link", "deleted"])
@pytest.mark.parametrize("mode", ["r", "c", "r+"])
def test_an_overlap_is_refused_unwritten(path, name, mode):
    (link := path.with_name("link")).hardlink_to(path)
    written = link if name == "a link" else path
    x, out, later = mapped(path, mode), mapped(written, "r+"), mapped(written, "r+", 3, 4)
    if name == "deleted":
        path.unlink()
    for source, target in [(x[::-1], out), (np.asarray(x)[1:], out[:-1]), (x[:4], later)]:
        with pytest.raises(ArgumentError, match="out overlaps"):
            ops.softmax(source, out=target)
    with pytest.raises(ArgumentError, match="reads twice"):
        credit.grad(ops.group_norm, ("x", "weight"))(x, 2, np.ones(6), upstream=X, out=(out, None))
    assert (out == X).all()


@pytest.mark.parametrize("first", [0, 4])
def test_the_same_elements_or_other_ones_are_written(path, first):
    ops.softmax(mapped(path, "r")[4:], out=mapped(path, "r+", first, 4))
    assert_close(np.asarray(mapped(path, "r")[first:][:4]), softmax(X[4:], -1))


def test_a_copy_on_write_map_and_another_file_are_other_memory(path):
    for out in (mapped(path, "c"), mapped(path.with_name("y"), "w+")):
        ops.softmax(mapped(path, "r")[::-1], out=out)
        assert_close(np.asarray(out), softmax(X[::-1], -1))


def test_a_new_file_under_the_old_name_is_other_memory(path):
    x = mapped(path, "r")
    path.rename(path.with_name("old"))
    assert_close(np.asarray(ops.softmax(x[::-1], out=mapped(path, "w+"))), softmax(X[::-1], -1))


def test_a_file_with_no_name():
    with tempfile.TemporaryFile() as file, pytest.raises(ArgumentError, match="out overlaps"):
        ops.softmax(mapped(file, "w+")[::-1], out=mapped(file, "r+"))
