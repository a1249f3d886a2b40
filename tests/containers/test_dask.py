"""Dask arrays, against NumPy and against the same call on the whole array."""

import subprocess
import sys

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.nested import leaves
from tests.cases.forms import FORMS, each_of
from tests.support.compare import BFLOAT16
from tests.support.routes import without_kernels  # noqa: F401

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

SCALE = 2.0


def normal(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def never(*arguments, **keywords):
    raise AssertionError("the call computed something")


def assert_as_whole(call, *arrays, chunks):
    """Each array with axes is cut by the last of `chunks`."""
    lazy = [da.from_array(each, chunks[len(chunks) - each.ndim :]) for each in arrays]
    with dask.config.set(scheduler=never):
        results = list(leaves((call(*lazy),)))
    computed = dask.compute(*results)
    for result, found, expected in zip(results, computed, leaves((call(*arrays),)), strict=True):
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-12, atol=1e-13, strict=True)


@each_of(FORMS[name] for name in ("cross_entropy_with_grad", "group_norm_with_grad", "lars_step", "sample"))
def test_ops_on_rows_that_are_split(form):
    sample = form.sample(28)
    lazy = {name: da.from_array(each, (2, *[5] * (each.ndim - 1))) for name, each in sample.items()}
    form.check([np.asarray(each) for each in dask.compute(*form(lazy))], form.expected(sample))


@pytest.mark.parametrize("axis", [-1, 0, 1, (0, 2), (2, 1)])
def test_several_results_of_other_widths_along_any_axis(axis):
    function = credit.rowwise(lambda x: (x - x.mean(), x.max(), np.sort(x)[:2], x[:4].reshape(2, 2)))
    assert_as_whole(lambda x: function(x, axis=axis), normal(4, 5, 6), chunks=(3, 2, 4))


@pytest.mark.parametrize("shape", [(), (6,), (4, 1, 6), (5, 1), (1, 1, 1), (4, 5, 6)])
def test_gradients_that_sum_over_rows(shape):
    gradient = credit.value_and_grad(credit.rowwise(lambda x, w: np.sin(x * w).reshape(2, 3)), ("x", "w"))
    x, w, dy = normal(4, 5, 6), normal(*shape, seed=1), normal(4, 5, 3, 2, seed=2).swapaxes(2, 3)
    lazy_dy = da.from_array(dy, (1, 4, 1, 3))
    assert_as_whole(
        lambda x, w: gradient(x, w, upstream=dy if isinstance(x, np.ndarray) else lazy_dy),
        x,
        w,
        chunks=(3, 2, 4),
    )


def test_a_gradient_along_several_axes_of_a_weight_that_is_repeated():
    gradient = credit.grad(ops.layer_norm, ("x", "weight"))
    arrays = normal(4, 5, 6), normal(5, 1), normal(4, 5, 6, seed=1)
    assert_as_whole(lambda x, w, dy: gradient(x, w, upstream=dy, axis=(1, 2)), *arrays, chunks=(3, 2, 4))


@pytest.mark.parametrize("shape", [(6,), (1, 6), (0, 6), (2, 0, 6)])
def test_one_row_or_none(shape):
    gradient = credit.grad(ops.rms_norm, ("x", "weight"))
    assert_as_whole(lambda x, w: gradient(x, w, upstream=x), normal(*shape), normal(6), chunks=(1, 1, 4))


def test_empty_chunks_and_the_other_byte_order():
    x = normal(5, 6)
    lazy = da.from_array(x.astype(">f8"), ((2, 0, 3), (6,)))
    loss = ops.cross_entropy(lazy, np.arange(5)).compute()
    np.testing.assert_allclose(loss, (np.log(np.exp(x).sum(1)) - x.diagonal()).mean())


@pytest.mark.parametrize("axis", [0, -1, (0, 2)])
def test_the_empty_chunks_that_a_mask_leaves(axis):
    x, w, keep = normal(4, 3, 2), normal(3, 1, seed=1), np.array([False, False, True, False])
    gradient = credit.grad(credit.rowwise(lambda x, w: np.sin(x * w)), ("x", "w"))
    lazy = da.from_array(x, (1, 2, 1))[da.from_array(keep, 1)].compute_chunk_sizes()
    dx, dw = dask.compute(*gradient(lazy, w, upstream=1.0, axis=axis))
    slope = np.cos(x[keep] * w)
    np.testing.assert_allclose(dx, slope * w, strict=True)
    np.testing.assert_allclose(dw, (slope * x[keep]).sum((0, 2))[:, None], strict=True)


@pytest.mark.parametrize("shape", [(3, 0, 4), (0, 3, 4), (3, 4, 0)])
def test_an_empty_array_along_several_axes(shape):
    product = credit.rowwise(lambda x, w: x * w)
    assert_as_whole(lambda x, w: product(x, w, axis=(1, 0)), normal(*shape), normal(1, 1), chunks=(2, 2, 2))


@pytest.mark.parametrize("seeds", [np.array(3), np.arange(20).reshape(4, 5)])
def test_random_numbers_do_not_depend_on_the_chunks(seeds):
    noisy = credit.rowwise(lambda x, seed: x + credit.default_rng(seed).normal(size=len(x)), per_row=["seed"])
    assert_as_whole(noisy, normal(4, 5, 6), seeds, chunks=(3, 1, 1))


def test_a_sum_of_many_chunks_is_rounded_once():
    x, w = da.ones((259, 4), chunks=(37, 4), dtype=BFLOAT16), np.ones(4, BFLOAT16)
    found = credit.grad(credit.rowwise(lambda x, w: x * w), "w")(x, w, upstream=1 + 2**-8).compute()
    assert found.dtype == BFLOAT16 and found.astype(float).tolist() == [260] * 4


def test_chunks_that_are_not_as_declared():
    x, square = da.full((4, 6), 100, chunks=(2, 6)), credit.rowwise(lambda x: x * x)
    assert (square(x.map_blocks(np.int8, dtype=np.int64)).compute() == 10_000).all()
    for change, message in [
        (lambda chunk: chunk + 0.5, "chunk of float64, but declares int64"),
        (lambda chunk: chunk[:, :1], r"chunk of shape \(2, 1\), but declares \(2, 6\)"),
        (np.ma.array, "chunk of type MaskedArray"),
    ]:
        with pytest.raises(credit.CreditError, match=message):
            square(x.map_blocks(change, meta=np.empty((0, 0), np.int64))).compute()


def test_chunks_are_kept_or_stay_bounded():
    x = da.zeros((4000, 1000), chunks=(500, 1000))
    assert ops.layer_norm(x, np.ones(1000)).chunks == x.chunks
    assert ops.softmax(x.rechunk((500, 10))).chunks == x.chunks
    with dask.config.set({"array.chunk-size": "1MiB"}):
        rows, columns = ops.softmax(x.rechunk((4000, 10))).chunksize
    assert columns == 1000 and 8 * rows * columns <= 2**20


def test_outside_values_are_those_of_the_call(monkeypatch):
    scaled, x = credit.rowwise(lambda x: x * SCALE), da.ones((2, 3))
    first = scaled(x)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert [each.max() for each in dask.compute(first, scaled(x))] == [2, 3]


def test_refusals():
    x = da.from_array(normal(4, 6), 2)
    for error, message, call in [
        (ArgumentError, "dask.array.store", lambda: ops.softmax(x, out=np.empty((4, 6)))),
        (ArgumentError, "compute_chunk_sizes", lambda: ops.softmax(x[x[:, 0] > 0])),
        (ArgumentTypeError, "MaskedArray", lambda: ops.softmax(da.ma.masked_less(x, 0))),
        (ArgumentTypeError, "complex128", lambda: ops.softmax(x * 1j)),
        (ArgumentTypeError, "a chunk's shape", lambda: ops.softmax.explain(x)),
        (ArgumentTypeError, "only row ops", lambda: ops.mlp(x, x, x)),
        (ArgumentError, "width 0", lambda: ops.logsumexp(x[:, :0])),
        (ArgumentError, "eps is -1", lambda: ops.layer_norm(x, eps=-1.0)),
        (ArgumentError, "target holds 6", lambda: ops.cross_entropy(x, da.arange(3, 7)).compute()),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_tensor_in_the_same_call_is_named():
    torch, x = pytest.importorskip("torch"), da.ones((4, 6))
    with pytest.raises(ArgumentTypeError, match="weight holds a tensor and x is Dask's"):
        ops.rms_norm(x, torch.ones(6))
    with pytest.raises(ArgumentTypeError, match="out holds a tensor and x is Dask's"):
        ops.rms_norm(x, out=torch.ones(4, 6))


ON_A_CLUSTER = """
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import credit_numba as credit

if __name__ == "__main__":
    power = 2

    @credit.rowwise
    def scaled(x, w):
        return x * w / (x**power).sum()

    x, w = np.random.default_rng(0).normal(size=(12, 10)), np.linspace(1, 2, 10)
    options = dict(threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    options["scheduler_kwargs"] = {"dashboard": False}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster, Client(cluster):
        y, dw = da.compute(*credit.value_and_grad(scaled, "w")(da.from_array(x, (3, 4)), w, upstream=1.0))
    share = x / (x**2).sum(1, keepdims=True)
    np.testing.assert_allclose(y, share * w)
    np.testing.assert_allclose(dw, share.sum(0))
    print("matches")
"""


def test_a_cluster_of_processes_runs_a_function_from_main(tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(tmp_path))
    (script := tmp_path / "script.py").write_text(ON_A_CLUSTER)
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=240)
    assert run.stdout == "matches\n", run.stderr
