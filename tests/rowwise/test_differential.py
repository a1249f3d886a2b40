"""Random programs give what plain NumPy gives, row by row, or are refused.

The programs use only operations that IEEE 754 rounds exactly, on values whose sums are exact in any order.
They leave out casts of NaN to integers.
"""

import copy
import random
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


def choices(text):
    return [each.strip() for line in text.splitlines() for each in line.split(";")]


def draw_line(source, names, may_call):
    a, b, c = source.choices(names, k=3)
    dtype = source.choice(["np.float16", "np.float32", "np.float64"])
    if (kind := source.random()) < 0.35:
        line = source.choice(choices(UPDATES))
    else:
        is_call = may_call and kind < 0.5
        line = f"v{len(names)} = " + (
            "inner({a}, {b}, k, s)" if is_call else source.choice(choices(EXPRESSIONS))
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


def draw_case(seed):
    """It grows a line at a time, and keeps the lines that NumPy accepts."""
    source = random.Random(seed)
    arrays = [draw_array(source, shape) for shape in [(2, 4), (2, 4), source.choice([(4,), (2, 1)])]]
    inner = source.choice(["a -= b", "a *= 2", "b = a; b += 1", "a = a + b", "pass"])
    names, lines = ["x", "y", "w"], []

    def text_with(lines, names):
        body = text_of("outer", ["x", "y", "w"], lines, ", ".join(names))
        return text_of("inner", ["a", "b"], [inner], "a") + body

    for _ in range(10):
        line = draw_line(source, names, may_call=True)
        more = [*names, line.split()[0]] if line.startswith(f"v{len(names)} = ") else names
        try:
            by_rows(text_with([*lines, line], more), arrays)
        except (TypeError, ValueError, IndexError, ArithmeticError, Warning):
            continue
        lines, names = [*lines, line], more
    return text_with(lines, names), arrays


def agrees(seed):
    """False if the program is refused."""
    text, arrays = draw_case(seed)
    before = [each.tobytes() for each in arrays]
    try:
        results = build(text, credit.rowwise)(*arrays, 3, 0.5)
    except credit.errors.RowFunctionError:
        return False
    assert [each.tobytes() for each in arrays] == before
    for row, expected in enumerate(by_rows(text, arrays)):
        for number, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
            actual, wanted = np.ravel(actual[row]), np.ravel(wanted)
            message = f"seed {seed}, row {row}, result {number} of\n{text}on {arrays}"
            assert actual.dtype.kind == wanted.dtype.kind, message
            np.testing.assert_array_equal(actual, wanted.astype(actual.dtype), message, strict=True)
    return True


def test_on_the_numpy_route():
    with numpy_route():
        assert sum(map(agrees, range(300))) > 285


def test_in_kernels(backend):
    assert sum(map(agrees, range(300, 312))) > 9
