import inspect
import math

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops

X = np.ones((2, 8), np.float32)


def branches(x):
    if x > 0:
        return x
    return -x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x[x > 0], "length differs between rows"),
        (lambda x: x[8], "outside a row of 8"),
        (lambda x: max(x, 1), "np.maximum"),
        (lambda x: math.gcd(x.argmax(), 2), "needs a Python number"),
        (lambda x: x.__array__(), "cannot become a real array"),
        (lambda x: x.sum(axis=1), "sees one row"),
        (lambda x: np.fft.fft(x), "not among"),
        (lambda x: x.astype(complex), "cannot cast"),
        (lambda x: x * 1j, "real numbers"),
        (lambda x: x & x, "bools and integers"),
        (lambda x: np.sqrt(x.sum(), out=x.max()), "own rows"),
        (lambda x: np.sqrt(x, out=x.astype(int)), "cannot hold floats"),
        (lambda x: np.round(x, 400), "decimals is 400, past the range of float32; use -38 to 38"),
        (lambda x: np.round(x, 1.5), "pass an integer"),
        (lambda x: -(x > 0), "cannot negate or subtract bools"),
        (lambda x: np.add(x > 0, 1, out=x > 0), "cannot hold integers"),
        (lambda x: x.max(None, x), "takes no `out`"),
        (lambda x: np.emath.sqrt(x), "not among"),
        (lambda x: x.astype("f4,,"), "cannot cast"),
        (lambda x: x.sum(np.array([0, 1])), "sees one row"),
        (lambda x: f"{x.sum():.2f}", "needs a Python number"),
        (branches, "np.where"),
    ],
)
def test_what_is_no_row_function_names_the_line_and_the_reason(function, reason):
    line = function.__code__.co_firstlineno + (function.__name__ != "<lambda>")
    with pytest.raises(credit.CreditError, match=reason) as caught:
        credit.rowwise(function)(X)
    assert f"{__file__}:{line}," in str(caught.value)
    assert inspect.getsourcelines(inspect.getmodule(function))[0][line - 1].strip() in str(caught.value)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: ops.layer_norm_backward(X, X, X[0, :5]), ValueError, r"gamma \(5,\) do not broadcast"),
        (lambda: ops.pearson_backward(X, X, X), ValueError, "grad has shape .* one value per row"),
        (lambda: ops.quantize_rows(X.astype(complex)), TypeError, "x has dtype complex128"),
        (lambda: ops.quantize_rows(np.array(["a"])), TypeError, "x is an array of <U1"),
        (lambda: ops.quantize_rows(np.ma.masked_array(X)), TypeError, "x is a masked array"),
        (lambda: ops.quantize_rows([list(np.ma.masked_array(X))]), TypeError, "x holds a masked array"),
        (lambda: ops.quantize_rows([[1.0], [1.0, 2.0]]), TypeError, "x is a list that makes no array"),
        (lambda: ops.quantize_rows({}), TypeError, "x is a dict"),
        (lambda: ops.quantize_rows(1.0), TypeError, "none of x, dtype is a row"),
        (lambda: ops.quantize_rows(), TypeError, "missing a required argument: 'x'"),
        (lambda: ops.quantize_rows(X[:, :0]), ValueError, "width 0"),
        (lambda: ops.quantize_rows(X, schedule=4), TypeError, "pass a credit.Schedule"),
        (lambda: ops.quantize_rows.ptx(X, arch="sm_13"), ValueError, "arch is 'sm_13'"),
        (lambda: credit.rowwise(lambda x: None)(X), TypeError, "returns rows"),
        (lambda: credit.rowwise(lambda *rows: rows[0]), TypeError, "named parameters"),
        (lambda: credit.rowwise(lambda x, schedule: x), TypeError, "rename it"),
        (lambda: credit.rowwise(lambda x: x, per_row="y"), ValueError, "per_row names 'y'"),
        (lambda: credit.Schedule(cluster=3), ValueError, "cluster is 3; use one of 1, 2, 4, 8, 16"),
        (lambda: credit.Schedule(cluster=2.0), TypeError, "cluster must be an integer"),
        (lambda: credit.Schedule(threads=48), ValueError, "threads is 48; use a multiple of 32"),
        (lambda: credit.Schedule(threads=2048), ValueError, "to 1024"),
        (lambda: credit.Schedule(keep="smem"), ValueError, "keep is 'smem'"),
        (lambda: credit.Schedule(exchange="push"), ValueError, "exchange is 'push'"),
    ],
)
def test_bad_arguments(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert isinstance(caught.value, credit.CreditError)


@pytest.mark.parametrize(
    ("arch", "schedule", "message"),
    [
        (
            "sm_90",
            credit.Schedule(cluster=1, keep="shared"),
            "limit of 227 KiB on sm_90; use a larger cluster",
        ),
        (
            "sm_90",
            credit.Schedule(cluster=2, threads=32, keep="registers"),
            "registers of the row, over the limit",
        ),
        ("sm_120", credit.Schedule(cluster=16), "sm_120 allows clusters of at most 8"),
        ("sm_80", credit.Schedule(cluster=2), "sm_80 allows clusters of at most 1"),
    ],
)
def test_a_schedule_that_cannot_fit_names_the_limit(arch, schedule, message):
    with credit.simulate(arch=arch), pytest.raises(ValueError, match=message):
        ops.quantize_rows(np.empty((1, 65536), np.float32), schedule=schedule)


@pytest.mark.parametrize("shape", [(4, 9), (4, 4), (2, 3, 9)])
def test_a_forgotten_per_row_is_suggested(shape):
    with pytest.raises(credit.CreditError, match=r'credit.rowwise\(per_row=\["target"\]\)'):
        credit.rowwise(lambda logits, target: logits[target])(np.ones(shape), np.zeros(shape[:-1], int))


@pytest.mark.parametrize("name", ["x", "upstream", "out"])
def test_a_deeply_nested_tuple_is_refused_wherever_it_is_passed(name):
    deep = x = np.ones((1, 3))
    for _ in range(3000):
        deep = (deep,)
    with pytest.raises(credit.CreditError, match=f"{name} has tuples nested over 32 deep"):
        credit.grad(credit.ops.softmax)(**{"x": x, "upstream": x} | {name: deep})
