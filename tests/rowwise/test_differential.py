"""Random programs give what plain NumPy gives, row by row, or are refused.

The programs use only operations that IEEE 754 rounds exactly, on values whose sums are exact in any order.
They leave out casts of NaN to integers.
"""

import copy
import random
import re
import warnings

import numpy as np

import credit_numba as credit
from tests.support.routes import numpy_route

DTYPES = [np.float16, np.float32, np.float32, np.float64, np.int8, np.int32, np.int64, np.bool_]
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan]
EXPRESSIONS = """{a} + {b}; {a} - {b}; {a} * {b}; {a} / 4; {a} % 3; {a} // 2; {a} * 0.5; {a} + 1
    -{a}; abs({a}); {a} ** 2; {a} if isinstance({b}, np.floating) else {c}
    {a} / (k + 1); {a} + s; {a} * k * k * k * k // 2; {a} * (s + k ** 41 % 5)
    {a} % {b}; {a} > {b}; {a} == {b}; np.where({a} > 0, {b}, {c})
    np.maximum({a}, {b}); np.clip({a}, 0, 3); np.sign({a}); np.floor({a}); np.round({a}); np.signbit({a} % 2)
    {a}.max(); {a}.sum(); {a}.mean(); {a}.min(keepdims=True); {a}[0]; {a} - {b}.mean(); ({a} > 0).sum()
    {a}; {a}; {a}[...]; {a}.copy(); copy.copy({a}); +{a}; np.zeros_like({a}); np.broadcast_arrays({a}, {b})[0]
    {a}.astype({dtype}); {a}.astype({dtype}, copy=False); {a}.astype({b}.dtype, copy=False)
    {a} if isinstance({b}, np.ndarray) else {c}; {a} if np.isscalar({b}) else {c}
    {a} if np.ndim({b}) else {c}; {a} if {b}.dtype == {c}.dtype else {b}"""
UPDATES = """{a} += {b}; {a} -= {b}; {a} *= {b}; {a} *= 2; {a} += 1; {a} /= 2; {a} %= 3
    np.add({b}, {c}, out={a})"""

SHAPED = """{a}[1:]; {a}[::-1]; {a}[::2]; {a}[..., 1:3]; {a}[None]; {a}[:, None]; {a}[-1]; {a}[:1]
    {a}[k:]; {a}[:k]
    {a}.reshape(-1, 2); {a}.reshape(2, -1); {a}.reshape(-1, k); {a}.reshape(2, 3, -1); {a}.reshape(-1); {a}.T
    {a}.reshape(-1, 4); {a}.ravel(); {a}.flatten(); {a}.squeeze(); np.flip({a}, -1); np.swapaxes({a}, 0, -1)
    np.broadcast_to({a}, (2, *{a}.shape)); np.split({a}, 2, -1)[1]; np.roll({a}, 2, -1); np.tile({a}, 2)
    np.roll({a}, {b}.argmax()); np.repeat({a}, 2, 0); np.pad({a}, 1); np.pad({a}, (2, 1), "reflect")
    np.concatenate([{a}, {b}], -1); np.stack([{a}, {b}], -1); np.append({a}, {b}); np.delete({a}, 1, 0)
    {a}[[1, 0, -1]]; {a}[..., [0, 0]]; {a}[({b} > 0) * 2 - 1]; {a}[{b}.argmax() % 2]
    {a}[..., {b}.argmin() % 2]
    {a}.sum(0); {a}.max(-1, keepdims=True); {a}.min(0); {a}.argmax(-1); {a}.any(0); {a}.sum(-1, where={b} > 0)
    {a} + {b}; {a} * {b}; {a} > {b}; np.where({a} > 0, {b}, {c}); {a}.copy(); {a}.astype({dtype}, copy=False)
    {a} + np.arange({a}.size, dtype=np.int8).reshape({a}.shape); np.zeros_like({a}); {a} - 1
    {a}[{b} > 0] # ragged; {a}[{a} < 2] # ragged; {a}[: ({b} > 0).sum()] # ragged
    {a}[{b}.argmax() :] # ragged; {a}[{b}.argmax() :: -2] # ragged"""
WRITES = """{a} += {b}; {a} *= 2; {a} += 1; {a}[0] = {b}.max(); {a}[1:] = {a}[:-1]; {a}[::2] += 1
    {a}[...] = {b}
    {a}[{b} > 0] = 3; {a}[{a} < 0] *= 2; {a}[{c} > 0] = {b}[{c} > 0]; {a}[{b}.argmax() % 2] -= 1
    {a}[:k] = 1
    {a}[..., -1] = 2; {a}[[0, 1, 0]] = {b}[:3]; {a}[({b} > 0) * 1] = {b}; {a}[{b}.argmax() :] = 0; {a}.fill(1)
    np.add.at({a}, ({b} > 0) * 1, 1); np.negative({a}, out={a}, where={b} > 0); {a}.T[0] = 4"""
# Expressions, updates, and the width of the rows.
ELEMENTWISE, RESHAPING = (EXPRESSIONS, UPDATES, 4), (SHAPED, WRITES, 12)


def choices(text):
    return [each.strip() for line in text.splitlines() for each in line.split(";")]


def draw_line(source, names, expressions, updates):
    a, b, c = source.choices(names, k=3)
    dtype = source.choice(["np.float16", "np.float32", "np.float64"])
    if (kind := source.random()) < 0.35:
        line = source.choice(choices(updates))
    else:
        is_call = expressions is EXPRESSIONS and kind < 0.5
        line = f"v{len(names)} = " + (
            "inner({a}, {b}, k, s)" if is_call else source.choice(choices(expressions))
        )
    return line.format(a=a, b=b, c=c, dtype=dtype)


def text_of(name, parameters, lines, returned):
    return "\n    ".join([f"def {name}({', '.join(parameters)}, k, s):", *lines, f"return {returned}\n"])


def on_copies(function):
    return lambda *arguments: copy.copy(function(*map(copy.copy, arguments)))


def build(text, decorate):
    scope = {"np": np, "copy": copy}
    exec(text, scope)
    scope["inner"] = decorate(scope["inner"])
    return decorate(scope["outer"])


def by_rows(text, arrays):
    """For each row, its results. It raises if NumPy does, or if anything overflows."""
    function = build(text, on_copies)
    with np.errstate(all="ignore", over="raise", invalid="warn"), warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "invalid value encountered in (?!cast)")
        return [
            function(*[each[row] if each.ndim == 2 else each for each in arrays], 3, 0.5) for row in (0, 1)
        ]


def draw_array(source, shape):
    dtype = np.dtype(source.choice(DTYPES))
    values = [source.randint(-4, 4) for _ in range(np.prod(shape))]
    if dtype.kind == "f" and source.random() < 0.4:
        values[-1] = source.choice(SPECIAL)
    return np.array(values).astype(dtype).reshape(shape)


def draw_case(seed, expressions, updates, width):
    """It grows a line at a time, and keeps the lines that NumPy accepts."""
    source = random.Random(seed)
    arrays = [
        draw_array(source, shape) for shape in [(2, width), (2, width), source.choice([(width,), (2, 1)])]
    ]
    inner = source.choice(["a -= b", "a *= 2", "b = a; b += 1", "a = a + b", "pass"])
    names, lines = ["x", "y", "w"], []

    def text_with(lines, names):
        # What may differ in length between rows cannot be returned.
        ragged = set()
        for line in lines:
            if line.split()[1:2] == ["="] and ("ragged" in line or ragged & set(re.findall(r"v\d+", line))):
                ragged.add(line.split()[0])
        returned = [f"{name}.sum(), {name}.size" if name in ragged else name for name in names]
        body = text_of("outer", ["x", "y", "w"], lines, ", ".join(returned))
        return text_of("inner", ["a", "b"], [inner], "a") + body

    for _ in range(10 if expressions is EXPRESSIONS else 16):
        line = draw_line(source, names, expressions, updates)
        more = [*names, line.split()[0]] if line.startswith(f"v{len(names)} = ") else names
        try:
            by_rows(text_with([*lines, line], more), arrays)
        except (TypeError, ValueError, IndexError, AttributeError, ArithmeticError, Warning):
            continue
        lines, names = [*lines, line], more
    return text_with(lines, names), arrays


def agrees(seed, vocabulary=ELEMENTWISE):
    """False if the program is refused."""
    text, arrays = draw_case(seed, *vocabulary)
    before = [each.tobytes() for each in arrays]
    try:
        results = build(text, credit.rowwise)(*arrays, 3, 0.5)
    except credit.errors.RowFunctionError:
        return False
    except credit.errors.ArgumentError as error:
        # NumPy broadcasts a selection that happens to have one element.
        assert "lengths differ in some row" in str(error), text
        return False
    assert [each.tobytes() for each in arrays] == before
    for row, expected in enumerate(by_rows(text, arrays)):
        for number, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
            # One value per row comes back without its axes of length 1.
            actual, wanted = actual[row], np.asarray(wanted)
            wanted = wanted.reshape(()) if wanted.size == 1 and not actual.shape else wanted
            message = f"seed {seed}, row {row}, result {number} of\n{text}on {arrays}"
            assert actual.dtype.kind == wanted.dtype.kind, message
            np.testing.assert_array_equal(actual, wanted.astype(actual.dtype), message, strict=True)
    return True


def test_on_the_numpy_route():
    with numpy_route():
        assert sum(map(agrees, range(300))) > 285


def test_in_kernels(backend):
    assert sum(map(agrees, range(300, 312))) > 9


def test_shapes_views_and_writes_on_the_numpy_route():
    with numpy_route():
        assert sum(agrees(seed, RESHAPING) for seed in range(100)) > 65


def test_shapes_views_and_writes_in_kernels(backend):
    # A call that fails on a GPU would stop all later work there.
    with numpy_route():
        seeds = [seed for seed in range(150, 157) if agrees(seed, RESHAPING)]
    assert len(seeds) > 3 and all(agrees(seed, RESHAPING) for seed in seeds)
