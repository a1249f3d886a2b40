"""Arrays of any shape in a row give NumPy's values, shapes and gradients."""

import numpy as np
import pytest

import credit_numba as credit
from tests.support.by_rows import as_tuple, check_gradients, check_values, compiled
from tests.support.routes import numpy_route

SLICES = """
x[1:] - x[:-1]
x[::-3], x[-5:2:-7], x[40:100], x[:1]
x[None, :, None][0, 3:9], x[..., None], x[None, ...]
x.reshape(6, 8)[1::2, ::-3] * s
x.reshape(2, 3, 8)[..., 2], x.reshape(2, 3, 8)[1, -1, 3]
x[5:5].sum() + x[3:1].prod()
x[:k], x[k:] - x[:-k], x.reshape(-1, k + 1)
a, b, c = x[:3]; a * b - c
sum(x[:5]) + sum(x.reshape(6, 8))
"""
SHAPES = """
x.reshape(6, 8).T.ravel()
x.reshape(2, 3, 8).mT.ravel()
x.reshape(2, 3, 8).transpose(2, 0, 1) + y.reshape(8, 2, 3)
np.moveaxis(x.reshape(2, 3, 8), 0, -1).swapaxes(0, 1).flatten()
x.reshape((6, 8), order="F"), x.reshape(6, 8).ravel("F")
np.expand_dims(x, 0).squeeze(), np.atleast_1d(x.sum()), np.atleast_2d(x)
np.broadcast_to(x[:8], (3, 8)) * np.broadcast_to(s, (3, 1))
np.flip(x.reshape(6, 8), 1), np.flip(x), x.reshape(6, 8).diagonal()
x[:6, None] * y[None, :5] + x[:1] + x.max().reshape(1, 1)
a, b = np.split(x, 2); a * b / (1 + np.exp(-a))
tuple(np.array_split(x, 5))
windows(x, 5).mean(-1), windows(x, 4)[::3].max(axis=1)
np.concatenate([-x[24:], x[:24]]) * y
np.stack([x[::2] * w[::2] - x[1::2], x[1::2] + x[::2]], -1).ravel()
np.concatenate([[0.0], x, s, [x.sum(), 2]]), np.append(x, y.max())
np.hstack([x, 1.0]), np.vstack([x, y]), np.column_stack([x, y]), np.dstack([x, y])
np.stack([x.mean(), x.std(), x[3]])
np.concatenate([x.reshape(6, 8), y.reshape(6, 8)[:, :3]], axis=1)
np.roll(x, 5), np.roll(x, -100), np.roll(x, i), np.roll(x, k)
np.roll(x.reshape(6, 8), (1, -2), (0, 1)), np.roll(x.reshape(6, 8), i, 1)
np.pad(x, (2, 3)), np.pad(x, 2, constant_values=(1, x.max())), np.pad(x, (0, 30), "edge")
np.pad(x[:4], 9, "reflect"), np.pad(x[:4], (9, 2), "symmetric"), np.pad(x, 20, "wrap")
np.pad(x.reshape(6, 8), ((1, 0), (2, 1)), "edge")
np.repeat(x, 3), np.repeat(x[:3], [1, 0, 2]), np.repeat(x.reshape(6, 8), 2, 0), np.repeat(x.max(), 3)
np.tile(x[:5], 3), np.tile(x.reshape(6, 8), (2, 1, 2))
np.insert(x, 3, 1.5), np.insert(x, [1, 9], y[:2]), np.insert(x.reshape(6, 8), 1, y[:6], 1)
np.delete(x, 4), np.delete(x, [0, -1]), np.delete(x, slice(None, None, 3)), np.delete(x, i)
np.outer(x[:5], y[:3]), np.subtract.outer(x[:4], y[:4])
x.reshape(6, 8) @ y[:8], x[:6] @ y.reshape(6, 8), x.reshape(6, 8) @ w.reshape(8, 6)
x.reshape(-1, 2) @ np.array([[1, 1], [1, -1]]), np.dot(x.reshape(2, 3, 8), y.reshape(8, 6))
np.vecdot(x.reshape(6, 8), y.reshape(6, 8)), np.vdot(x.reshape(6, 8), y)
np.zeros_like(x, shape=(2, 3)) + x[:3], np.full_like(x.reshape(6, 8), y[:8])
credit.stop_gradient(np.ones_like(x).reshape(6, 8)) * x.reshape(6, 8)
"""
CONSTANTS = """
x * np.arange(48) + np.linspace(-1, 1, 48) + np.ones(48) / 5
x[:3] * [1, 2.5, -1] + (0.5, 1, 7)
x[np.arange(48) // 4] + x[np.arange(48) % 5]
x * (np.arange(48) % 3 == 0), x[np.arange(48) % 3 == 0]
x[:2] * [x.max(), y.min()], x[:3] + np.broadcast_to([1.0, 5, 2], (4, 3))
"""
REDUCTIONS = """
h = x.reshape(6, 8); h.sum(0), h.prod(1), h.max(-1, keepdims=True), h.min(), h.mean(0), np.ptp(h, 1)
h = x.reshape(2, 3, 8); h.sum((0, 2)), h.var(1, ddof=1), h.std((1, 2), keepdims=True)
h = x.reshape(6, 8); h.argmax(1), h.argmin(0), h.argmax(), (h > 1).any(1), (h > -1).all(0)
h = x.reshape(3, 16); (h / np.linalg.norm(h, axis=-1, keepdims=True)).ravel()
x.reshape(1, 48).sum(1), x.reshape(48, 1).max(1), np.count_nonzero(x.reshape(6, 8) > 0, 1) * x[:6]
x.sum(where=y > 0), x.mean(where=y > 0), x.std(where=y > 0), x.max(where=y > 1, initial=0.5)
h = x.reshape(6, 8); h.sum(1, where=h > 0, initial=2), h.var(0, where=(np.arange(6) > 1)[:, None])
np.add.reduce(x.reshape(6, 8)), np.maximum.reduce(x), np.multiply.reduce(x[:4], initial=3)
(x > 0).max(where=y > 9, initial=False), (x > 9).all(where=y > 9)
np.divide(x, y * (y > 0), out=np.zeros_like(x), where=y > 0)
"""
INDICES = """
x[few], x[many], np.exp(x - x.max())[few], (x / x.sum())[many]
x[[3, -1, 3]], x[np.arange(48)[::-1]], x[few.reshape(2, 2)], x[i + np.arange(4)]
h = x.reshape(6, 8); h[i], h[:, i], h[i, 2], h[[0, 2], [1, -1]], h[:, [5, 0, 1]], h[i, i]
h = x.reshape(2, 3, 8); h[0, :, [1, 2]], h[[0, 1], :, [3, 4]], h[:, [0, 2], None, 1:3]
np.take(x, few), x.take(many * 3, mode="wrap"), np.take(x.reshape(6, 8), [9, 1], 1, mode="clip")
h = x.reshape(6, 8); np.take_along_axis(h, h.argmax(1, keepdims=True), 1)
"""
MASKED = """
np.log(x[x > 0]).sum(), x[x > 0].mean(), x[x > 0].std(), x[y > 0].max(), x[y > 0].prod()
m = x > 0; (np.sqrt(x[m] * s[0] ** 2) * y[m]).sum() / x[m].size, x[m] @ y[m]
v = x[x > 0]; (v - v.mean()).var(), v[v > 0.5].sum(), v[0], v[-1], v[1:4].sum(), v[::-2][1]
x[y > 0].argmax(), x[2:n].argmin(), x[:n].size, np.flatnonzero(x > 0)[1]
np.log(np.exp(x[:n]).sum()), x[:n].mean(), x[i:n].sum(), x[n:].sum(), x[:n][-1], x[:n:2].sum()
(x[1:n] - x[: n - 1]).std(), x[n:i:-1].sum(), x[:n][::-1][1], x[:n][[0, 2]]
x[:k].mean(), (x[-k:] * y[-k:]).max(), x[:k] * np.arange(7), len(x[:k]) * x
x[n - 4 : n] * y[:4]
x[np.nonzero(y > 0)].sum(), x[np.where(y > 0)[0] - 1].sum(), x[many[many > 0]].sum()
h = x.reshape(6, 8); h[h > 0].mean(), np.concatenate([x[:n], y[y > 0], [1]]).std(), np.flip(x[:n])[0]
len(x[x > 0]), np.zeros_like(x[:n]).size, np.where(x[:n] > 0, y[:n], 0).sum(), np.clip(x[y > 0], 0, 1).sum()
"""
WRITES = """
x[x < 0] = 0; x
x[x < 0] *= s; x[y > 0] = y[y > 0]; x
x[x > 0] = np.log(x[x > 0]); x
x[0] = 1; x[-1] = x[1]; x[i] += y[i]; x[k] = s[0]; x
x[2:9] = y[:7]; x[::5] = 3; x[1:] += x[:-1]; x
x[n:] = 0; x[:n] /= x[:n].max(); x
x[:k] = y[-k:]; x[n - 3 : n] = y[:3]; x[1:n] = y[: n - 1]; x
x[few] = y[:4]; x[few] += 1; x
x[many] = y[:20]; x[many] *= 2; y[many] = s; x, y
x[[1, 3, 1]] = [1, 2, 3]; x[np.arange(48) % 3 == 0] = y[:16]; x
np.add.at(x, few, y[:4]); np.add.at(x, many, y[:20]); np.subtract.at(x, many, 1); np.maximum.at(x, few, 0); x
np.add.at(x, many[many > 0], 1); x[many[many < 0]] = 5; x[np.where(y > 0)] = 1; x
h = x.reshape(6, 8); np.put_along_axis(h, h.argmax(1)[:, None], 0, 1); x
np.putmask(x, y > 0, [1, 2]); np.copyto(x, y, where=y > 1); np.put(x, few, [7, 8]); y.fill(2); x, y
v = x[2:]; v += 1; x *= 2; x, v
h = x.reshape(6, 8); t = h.T; t[1] = 0; h[:, 2:4] *= y[:2]; h[i] += 1; x, t
h = x.reshape(6, 8); r = h[i]; r *= 2; h += 1; x, r
h = x.reshape(6, 8); h[h[:, 0] > 0] = 0; h[:, y[:8] > 0] = s; h[h > 1] = 1; x
a = x[::2].ravel(); b = x[::2].reshape(-1); c = x.flatten(); d = x[[0, 1]]; x += 1; a, b, c, d
a = x.reshape(6, 8).T.reshape(-1); a += 1; b = np.flip(x); b[:3] = 0; x, a
v = x[:n]; v -= 1; x *= 2; v[0] = 9; v[v > 1] = 1; x, v.sum()
v = x[x > 0]; v += 1; x -= 5; x, v.sum()
a = x[:n].astype(x.dtype, copy=False); b = x[:n:2].ravel(); c = x[:n].ravel(); a += 1; x, b.sum(), c.sum()
v = x[..., i]; v += 1; x *= 2; x, v
a, b = np.split(x, 2); np.multiply(a, b, out=b); x
z = np.zeros_like(x, dtype=np.int32); z[x > 0] = 2.7; z[:3] = x[:3] * 9; z[few] += 1; z
z = np.zeros_like(x, dtype=bool); z[many] = True; z[5:9] = False; z, z[few], z[::-1]
z = x.astype(np.float16); z[1:] = y[1:]; z[::2], np.concatenate([z, z]), z[many], np.pad(z, 1)
"""
LINES = [
    line
    for text in (SLICES, SHAPES, CONSTANTS, REDUCTIONS, INDICES, MASKED, WRITES)
    for line in text.strip().splitlines()
]


@pytest.mark.parametrize("line", LINES)
def test_values_and_gradients(line):
    with numpy_route():
        check_values(line)
        check_gradients(line)


@pytest.mark.parametrize("line", LINES[::10])
def test_in_kernels(backend, line):
    check_values(line)
    check_gradients(line)


@pytest.mark.parametrize(
    "line", ["windows(x, 4)[::3].max(axis=1)", "np.outer(x[:5], y[:3]), np.repeat(x.reshape(6, 8), 2, 0)"]
)
def test_lanes_past_the_last_group_load_nothing_outside(backend, line):
    check_values(line)
    check_gradients(line)


@credit.rowwise(per_row="j")
def inner(v, weight, j):
    return np.concatenate([v[4:], v[:4]]) * weight / v.std(), v[j] + v.argmax(), v.reshape(2, 4).max(1)


@pytest.mark.parametrize(
    "call",
    [
        lambda h, w, j: credit.ops.softmax(h),
        lambda h, w, j: credit.ops.softmax(h, axis=1),
        lambda h, w, j: credit.ops.layer_norm(h, w),
        lambda h, w, j: credit.ops.cross_entropy(h, j, reduction="none"),
        lambda h, w, j: inner(h, w, j),
        lambda h, w, j: inner(h[:, :1], h * 2, j),
    ],
)
def test_a_row_function_takes_several_rows_inside_another(call):
    source = np.random.default_rng(0)
    x, w, j = source.standard_normal((5, 48)), source.standard_normal(8), source.integers(0, 8, (5, 6))
    outer = credit.rowwise(lambda x, w, j: call(x.reshape(2, 3, 8), w, j.reshape(2, 3)))
    with numpy_route():
        rows = [as_tuple(call(x[row].reshape(2, 3, 8), w, j[row].reshape(2, 3))) for row in range(5)]
        for actual, *expected in zip(as_tuple(outer(x, w, j)), *rows, strict=True):
            np.testing.assert_allclose(actual, np.stack(expected), 1e-12, 1e-12, strict=True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x + y[:5]", r"shapes x \(48,\) and \(5,\) do not broadcast"),
        ("x.reshape(5, -1)", "cannot reshape array of size 48"),
        ("x.reshape(n, -1)", "same for all rows"),
        ("x[1, 2]", "too many indices"),
        ("x[[0, 48]]", "index 48 is outside"),
        ("x[y]", "integers or bools"),
        ("x[(y > 0)[:5]]", r"mask of shape \(5,\)"),
        ("x[x > 0]", r"cannot be returned.*np.where\(mask, x, 0\)"),
        ("x[:n] * 2", "length differs between rows"),
        ("np.roll(x[:n], 1).sum()", "`roll` cannot take an array whose length differs"),
        ("x.reshape(6, 8)[y[:6] > 0].sum()", "whole shape"),
        ("x[:3] = y[:4]; x", "cannot be written to one of shape"),
        ("v = np.broadcast_to(x, (2, 48)); v[0] = 1; x", "read-only view"),
        ("t = x.reshape(6, 8).T * 2; v = t.ravel(); v += 1; t", "NumPy's choice of order"),
        ("x.max(where=y > 0)", "give `initial=`"),
        ("x[:0].max()", "empty"),
        ("np.add(x, y, where=y > 0)", "give `out=`"),
        ("np.concatenate([x, y.reshape(6, 8)])", "cannot be joined"),
        ("np.pad(x, 1, 'median')", "use one of constant"),
        ("np.pad(x, -1)", "integers of 0 or more"),
        ("np.tile(x, 10**9).sum()", "over the limit of 2,147,483,648"),
        ("np.pad(x, 10**12, 'edge').sum()", "over the limit of 2,147,483,648"),
        ("(x[0] * np.broadcast_to(1.0, 10**11)).sum()", "over the limit of 2,147,483,648"),
        ("[each for each in np.tile(x, 6)][0]", "cannot loop over 288 elements"),
        ("np.split(np.tile(x, 6), 288)[0]", "288 arrays, over the limit of 256"),
        ("np.outer(np.tile(x, 50), np.tile(y, 50)) @ np.ones((2400, 2))", "multiplications in each row"),
        ("x @ y[:5]", "axes of 48 and 5"),
        ("np.maximum.at(x, many, 0); x", "at most 16 indices"),
        ("x.astype('float8_e4m3fn')[::2]", "cast to it last"),
    ],
)
def test_refusals(line, message):
    _, op, given, _ = compiled(line)
    with numpy_route(), pytest.raises(credit.errors.RowFunctionError, match=f"<string>:.*{message}"):
        op(*given)


@pytest.mark.parametrize("route", [numpy_route, credit.simulate])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x[few + 1].sum()", "outside its row"),
        ("x[many * 2] = 0; x", "outside its row"),
        ("x[n] = 0; x", "outside"),
        ("x[:n][5]", "outside its row"),
        ("x[x > 9].max()", "extreme of no elements"),
        ("(x[x > 0] + y[y > 0]).sum()", "lengths differ in some row"),
    ],
)
def test_what_numpy_would_reject_in_some_row_fails_the_call(route, line, message):
    _, op, given, _ = compiled(line)
    with route(), pytest.raises(credit.errors.ArgumentError, match=message):
        op(*given)
