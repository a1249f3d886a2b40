"""A strategy for the source of kernels with mixed types, casts, branches and loops.

They avoid what is undefined: signed overflow, long shifts, and floats that an integer cannot hold. A product
of floats goes through `abs`, so that no compiler fuses it with a sum.
"""

from hypothesis import strategies as st

NARROW = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]
INTEGERS = [*NARROW, "int64", "uint64"]
FLOATS = ["float32", "float64"]
INPUTS = [*INTEGERS, *FLOATS, "bool"]
LITERALS = [0, 1, 2, 3, -1, -7, 255, 1000, 2**31 - 1, 2**31, 2654435761, -(2**40), 2**62]
STATEMENTS, DEPTH = 24, 2
MOST_RESULTS = 4 * STATEMENTS

INTEGER_FORMS = """
{Narrow}({integer}) {ring} {Narrow}({integer})
{Narrow}({integer}) {ring} {small}
uint64({integer}) {ring} uint64({integer})
{integer} {bitwise} {integer}
{integer} {division} {integer}
{integer} {shift} ({integer} & x_int8 & 31)
{Narrow}({integer}) ** ({integer} & 1)
{Integer}({integer})
{Integer}({truth})
{unary}({integer})
{truth} {ring} {truth}
{extreme}({Narrow}({integer}), {Narrow}({integer}))
{Narrow}({integer}) if {truth} else {Narrow}({integer})
int64(f) if abs(f) < 1e15 else 1
{Narrow}(g) if 0 <= g < 127 else 2
round(float32(g)) if abs(g) < 1e9 else 3
divmod({Narrow}({integer}), {Narrow}({integer}))[{bit}]
"""
REAL_FORMS = """
{Float}({number}) {sum} {number}
{number} {sum} {Float}({number})
abs({Float}({number}) * {number})
{number} / {number}
{Float}({number})
-{Float}({number})
abs({Float}({number}) ** 2)
{real} if {truth} else {Narrow}({integer})
math.sqrt(abs({Float}({number})))
"""
TRUTH_FORMS = """
{integer} {comparison} {integer}
{number} {comparison} {number}
{truth} {bitwise} {truth}
{truth} {logical} {truth}
not {number}
~{truth}
bool({number})
"""
FORMS = {"integer": INTEGER_FORMS, "real": REAL_FORMS, "truth": TRUTH_FORMS}
LEAVES = {
    "integer": [*(f"x_{name}" for name in INTEGERS), "a", "b", "u", "a", "b", *map(str, LITERALS[::2])],
    "real": ["x_float32", "x_float64", "f", "g", "x_float32", "0.1", "1e10"],
    "truth": ["x_bool", "p", "x_int8 > 0"],
}
CHOICES = {
    "Narrow": NARROW,
    "Integer": INTEGERS,
    "Float": FLOATS,
    "ring": "+-*",
    "sum": "+-",
    "bitwise": "&|^",
    "bit": "01",
    "division": ["//", "%"],
    "shift": ["<<", ">>"],
    "unary": ["-", "~", "abs", "+"],
    "extreme": ["min", "max"],
    "comparison": ["<", "<=", "==", "!=", ">", ">="],
    "logical": ["and", "or"],
    "small": [f"({each})" for each in LITERALS if abs(each) < 2**31],
}
ASSIGNMENTS = [
    "a = {Narrow}({integer})",
    "b = int64({integer})",
    "a, b = int16(b), a",
    "u = uint64({integer})",
    "f = {real}",
    "g = {Float}({number})",
    "f = {Narrow}({integer})",
    "p = {truth}",
]


class Holes:
    """Fills each hole of a form at random."""

    def __init__(self, random, depth):
        self.random, self.depth = random, depth

    def __getitem__(self, kind):
        random = self.random
        if kind in CHOICES:
            return random.choice(CHOICES[kind])
        if kind == "number":
            kind = random.choice(["integer", "real", "real"])
        if not self.depth or random.random() < 0.25:
            return f"({random.choice(LEAVES[kind])})"
        form = random.choice(FORMS[kind].strip().splitlines())
        return f"({form.format_map(Holes(random, self.depth - 1))})"


def statements(random, count, slots, nesting=0, in_loop=False):
    holes = Holes(random, DEPTH)
    while count > 0:
        count -= 1
        kind = random.choice(["assign", "assign", "store", "store", "if", "loop", "leave"])
        inner = min(count, random.randint(1, 6))

        def body(size, in_loop=in_loop):
            return (
                f"    {line}" for line in ["pass", *statements(random, size, slots, nesting + 1, in_loop)]
            )

        if kind == "if" and nesting < 3:
            yield f"if {holes['truth']}:"
            yield from body(inner - inner // 2)
            yield random.choice(["else:", f"elif {holes['truth']}:"])
            yield from body(inner // 2)
            count -= inner
        elif kind == "loop" and nesting < 3:
            turn = f"turn{next(slots)}"
            if random.random() < 0.5:
                yield f"for {turn} in range(x_uint8 & 3, {random.choice(['4', '-1, -1', '7, 3'])}):"
            else:
                yield from (f"{turn} = 0", f"while {turn} < x_uint16 % 4:", f"    {turn} += 1")
            yield f"    b ^= {turn}"
            yield from body(inner, True)
            count -= inner
        elif kind == "leave" and in_loop:
            yield f"if {holes['truth']}: {random.choice(['break', 'continue', 'break', 'return'])}"
        elif kind == "store":
            array, value = random.choice([("whole", "integer"), ("whole", "truth"), ("real", "real")])
            yield f"{array}[i, {next(slots)}] = {holes[value]}"
        else:
            yield random.choice(ASSIGNMENTS).format_map(holes)


def source_of(random):
    lines = [
        *(f"x_{name} = inputs[{place}][i]" for place, name in enumerate(INPUTS)),
        "a, b, u, f, g, p = x_int16, x_int64, x_uint64, x_float32, x_float64, x_bool",
        *statements(random, STATEMENTS, iter(range(4, MOST_RESULTS))),
        "whole[i, 0], whole[i, 1], whole[i, 2], whole[i, 3], real[i, 0], real[i, 1] = a, b, u, p, f, g",
    ]
    return "def compute(inputs, whole, real, i):\n" + "".join(f"    {line}\n" for line in lines)


sources = st.randoms(use_true_random=True).map(source_of)
