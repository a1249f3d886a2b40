"""Every derivative rule against PyTorch's, on the NumPy route. A kernel sees only their graph."""

import numpy as np
import pytest
from scipy import special

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.testing import assert_close
from tests.support.autograd import by_autograd, check_gradients, torch, widened
from tests.support.routes import without_kernels  # noqa: F401
from tests.support.training_ops import REFERENCES, sample, variables

RANDOM = np.random.default_rng(0)
SMOOTH = RANDOM.uniform(0.1, 0.9, (2, 3, 12))
GRID = [-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0]
KINKS = np.array(np.meshgrid(GRID, GRID))  # every pair, so every tie and every zero

UNARY = """negative positive absolute fabs sign square reciprocal sqrt cbrt exp exp2 expm1 log log2 log10
    log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh
    floor ceil trunc rint erf expit"""
BINARY = """add subtract multiply divide power hypot arctan2 copysign maximum minimum fmax fmin fmod remainder
    logaddexp"""
IN_TORCH = {
    "fabs": torch.abs,
    "rint": torch.round,
    "power": torch.pow,
    "expit": torch.sigmoid,
    "cbrt": lambda a: a ** (1 / 3),
}


def both_kinds(name):
    return getattr(np, name, None) or getattr(special, name), IN_TORCH.get(name) or getattr(torch, name)


def check(function, reference, a, b, **options):
    return check_gradients(credit.rowwise(function), reference, {"a": a, "b": b}, ("a", "b"), **options)


def check_second(op, reference, arguments, wrt):
    """A Hessian times a vector, with the gradient of the first upstream too."""
    (value,), _ = by_autograd(reference, arguments)
    upstream = np.asarray(np.random.default_rng(1).uniform(0.5, 1.5, value.shape))
    random = np.random.default_rng(2)
    vectors = tuple(np.asarray(random.standard_normal(np.shape(arguments[name]))) for name in wrt)

    def gradient(upstream, **tensors):
        inputs = [tensors[name] for name in wrt]
        return torch.autograd.grad(
            reference(**tensors), inputs, upstream, create_graph=True, materialize_grads=True
        )

    arguments, outer = arguments | {"upstream": upstream}, (*wrt, "upstream")
    results = credit.grad(credit.grad(op, wrt), outer)(**arguments, upstream_=vectors)
    for actual, expected in zip(results, by_autograd(gradient, arguments, outer, vectors)[1], strict=True):
        assert_close(actual, expected, floor=1e-2)  # that of a linear function cancels to 0


@pytest.mark.parametrize("name", [*UNARY.split(), *BINARY.split()])
def test_elementwise_rules_to_second_order(name):
    ours, theirs = both_kinds(name)
    a, b = SMOOTH[0] + (name == "arccosh"), SMOOTH[1]
    if name in UNARY.split():
        function, reference = (lambda a, b: ours(a) * b), (lambda a, b: theirs(a) * b)
    else:
        function, reference = (lambda a, b: ours(a, b) * (b + 1)), (lambda a, b: theirs(a, b) * (b + 1))
    for dtype in (np.float32, np.float64):
        check(function, reference, a.astype(dtype), b.astype(dtype))
    check_second(credit.rowwise(function), reference, {"a": a, "b": b}, ("a", "b"))


@pytest.mark.parametrize("name", BINARY.split())
@pytest.mark.parametrize("shape", [(12,), (3, 1), (1, 1), ()], ids=str)
def test_either_operand_may_be_broadcast(name, shape):
    ours, theirs = both_kinds(name)
    small = np.random.default_rng(3).uniform(0.2, 0.8, shape) if shape else 0.37
    for a, b in ((SMOOTH[0], small), (small, SMOOTH[0])):
        check(lambda a, b: ours(a, b), lambda a, b: theirs(a, b), a, b)


# These and the clips are written out, since PyTorch's own have other gradients at a kink from 2.14 on.
def fmax(a, b):
    return torch.where((a >= b) | b.isnan(), a, b)


def fmin(a, b):
    return torch.where((a <= b) | b.isnan(), a, b)


AT_KINKS = {
    **{name: both_kinds(name) for name in ("maximum", "minimum", "copysign", "logaddexp")},
    "fmax": (np.fmax, fmax),
    "fmin": (np.fmin, fmin),
    "abs": (lambda a, b: abs(a - b),) * 2,
    "sign": (lambda a, b: np.sign(a) * b, lambda a, b: a.sign() * b),
    "relu": (lambda a, b: np.where(a > 0, a, b), lambda a, b: torch.where(a > 0, a, b)),
    "clip": (
        lambda a, b: np.clip(a, -1, 0.5) * b,
        lambda a, b: a.where(a >= -1, -1).where(a <= 0.5, 0.5) * b,
    ),
    "clip below": (lambda a, b: np.clip(a, b, None), lambda a, b: a.where(a >= b, b)),
    "clip above": (lambda a, b: np.clip(a, None, b), lambda a, b: a.where(a <= b, b)),
    "power": (lambda a, b: abs(a) ** (2 * abs(b)),) * 2,
    "whole powers": (lambda a, b: a**0 + a**1 + a**2 * b**3 + b**9,) * 2,
    "sqrt": (lambda a, b: np.sqrt(a + 2) + b, lambda a, b: (a + 2).sqrt() + b),
    "remainder": (lambda a, b: a % (b + 0.25),) * 2,
    "fmod": (lambda a, b: np.fmod(a, b + 0.25), lambda a, b: a.fmod(b + 0.25)),
    "floor_divide": (lambda a, b: a // (b + 0.25) * a, lambda a, b: (a // (b + 0.25)).detach() * a),
    "round": (lambda a, b: np.round(a / 3, 1) * b, lambda a, b: (a / 3).round(decimals=1) * b),
    "through an integer": (lambda a, b: a.astype(np.int32) * b, lambda a, b: a.int() * b),
}


@pytest.mark.parametrize("name", AT_KINKS)
def test_ties_and_kinks(name):
    ours, theirs = AT_KINKS[name]
    check(lambda a, b: ours(a, b), lambda a, b: theirs(a, b), *KINKS)


@pytest.mark.parametrize("name", ["maximum", "minimum", "fmax", "fmin"])
def test_a_nan_operand(name):
    ours, theirs = AT_KINKS[name]
    a, b = np.array([[np.nan, 1, np.nan]]), np.array([[1, np.nan, np.nan]])
    check(lambda a, b: ours(a, b), lambda a, b: theirs(a, b), a, b)


REDUCTIONS = {
    "sum": (np.sum, lambda a: a.sum(-1)),
    "mean": (np.mean, lambda a: a.mean(-1)),
    "prod": (np.prod, lambda a: a.prod(-1)),
    "max": (np.max, lambda a: a.amax(-1)),
    "min": (np.min, lambda a: a.amin(-1)),
    "ptp": (np.ptp, lambda a: a.amax(-1) - a.amin(-1)),
    "var": (lambda a: a.var(ddof=1), lambda a: a.var(-1)),
    "std": (np.std, lambda a: a.std(-1, correction=0)),
    "dot": (lambda a: a @ np.exp(a), lambda a: (a * a.exp()).sum(-1)),
    "norm": (np.linalg.norm, lambda a: a.norm(dim=-1)),
    "1-norm": (lambda a: np.linalg.norm(a, 1), lambda a: a.norm(1, -1)),
    "inf-norm": (lambda a: np.linalg.norm(a, np.inf), lambda a: a.norm(np.inf, -1)),
    "an index": (lambda a: np.exp(a)[-2], lambda a: a.exp()[:, -2]),
    "the first largest": (lambda a: a[a.argmax()], lambda a: a.gather(-1, a.argmax(-1, True))[:, 0]),
    "an index after a sum": (lambda a: (a * a.sum())[1], lambda a: a[:, 1] * a.sum(-1)),
}
# Tied extremes, one zero, two zeros, a constant and all zeros.
TIED = np.array([[3, -2, 3, -2, 1], [2, 0, 3, -1, 4], [0, 2, 0, 3, 1], [2] * 5, [0] * 5], np.float64)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions(name):
    ours, theirs = REDUCTIONS[name]
    op = credit.rowwise(lambda a: ours(a))
    for a in (SMOOTH[0], TIED):
        check_gradients(op, lambda a: theirs(a), {"a": a}, ("a",))
    check_second(credit.rowwise(lambda a: ours(a) ** 2), lambda a: theirs(a) ** 2, {"a": SMOOTH[0]}, ("a",))


def test_a_product_has_its_second_derivative_at_zeros():
    check_second(credit.rowwise(lambda a: a.prod()), lambda a: a.prod(-1), {"a": TIED}, ("a",))


def test_logaddexp_has_its_second_derivative_at_ties():
    a, b = KINKS
    check_second(
        credit.rowwise(lambda a, b: np.logaddexp(a, b)),
        lambda a, b: a.logaddexp(b),
        {"a": a, "b": b},
        ("a", "b"),
    )


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_a_divisor_whose_square_is_out_of_range(size):
    a = (SMOOTH[0] * size).astype(np.float32)
    check_gradients(credit.rowwise(lambda a: a / a.sum()), lambda a: a / a.sum(-1, True), {"a": a}, ("a",))


def test_a_nan_maximum_has_a_nan_gradient():
    a = np.array([[1, np.nan, 3], [1, 2, 3]])
    check_gradients(credit.rowwise(lambda a: a.max()), lambda a: a.amax(-1), {"a": a}, ("a",))


@pytest.mark.parametrize("name", REFERENCES)
def test_second_derivatives_of_the_ops(name):
    arguments, op, reference = sample(name, (3, 12), np.float64), getattr(ops, name), REFERENCES[name]
    if name == "logprob_entropy":
        op = credit.rowwise(lambda logits, index: sum(ops.logprob_entropy(logits, index)), per_row="index")
        reference = lambda logits, index: sum(REFERENCES[name](logits, index))  # noqa: E731
    check_second(op, reference, arguments, variables(name, arguments))


def test_stop_gradient_keeps_the_value_and_drops_the_slope():
    def straight_through(a, b):
        return (a + credit.stop_gradient(np.rint(4 * a) - a)) * b / credit.stop_gradient(b.sum())

    check(
        straight_through,
        lambda a, b: (a + ((4 * a).round() - a).detach()) * b / b.sum(-1, True).detach(),
        *SMOOTH,
    )
    assert credit.stop_gradient(SMOOTH) is SMOOTH


def test_a_gradient_inside_a_row_function_is_partial_and_can_be_differentiated():
    energy = credit.rowwise(lambda x, y: np.log((x * x * y).sum()) + x[2] * y.max())

    def reference(a, b):
        x, y = a.clone(), a * b
        (slope,) = torch.autograd.grad(
            ((x * x * y).sum(-1).log() + x[:, 2] * y.amax(-1)).sum(), x, create_graph=True
        )
        return a - 0.1 * slope

    check(lambda a, b: a - 0.1 * credit.grad(energy)(a, a * b), reference, *SMOOTH)


def test_a_body_that_changes_its_argument_in_place():
    def function(a, b):
        a -= a.mean()
        a *= b
        return a

    check(function, lambda a, b: (a - a.mean(-1, True)) * b, *SMOOTH)


def test_one_array_passed_twice_has_two_gradients():
    check(lambda a, b: a * a * b, lambda a, b: a * a * b, SMOOTH[0], SMOOTH[0])


def test_an_unused_argument_and_an_unused_result():
    function = lambda a, b: (a * a, a * b)  # noqa: E731
    _, (_, db) = check(function, function, SMOOTH[0], SMOOTH[1, 0], upstream=(2.0, None))
    assert not db.any()


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize(
    "leading", [(2, 1, 1), (1, 3, 1), (2, 1, 4), (3, 4), (4,), (1,), (1, 1, 1), ()], ids=str
)
@pytest.mark.parametrize("along_row", [True, False])
def test_a_partly_broadcast_argument_sums_over_the_axes_that_it_lacks(width, leading, along_row):
    random = np.random.default_rng(0)
    a, b = random.uniform(1, 2, (2, 3, 4, width)), random.uniform(1, 2, (*leading, width if along_row else 1))
    check(lambda a, b: b * np.sum(a * b) + a, lambda a, b: b * (a * b).sum(-1, True) + a, a, b)


@pytest.mark.parametrize("shape", [(), (12,), (3, 1), (1, 12)], ids=str)
def test_an_upstream_may_be_broadcast(shape):
    upstream = np.asarray(np.random.default_rng(0).uniform(1, 2, shape))
    check(lambda a, b: a * b / a.sum(), lambda a, b: a * b / a.sum(-1, True), *SMOOTH, upstream=upstream)


def test_a_loss_needs_no_upstream_and_one_name_gives_one_gradient():
    loss = credit.rowwise(lambda a, b: (a * b).sum())
    a, b = SMOOTH
    np.testing.assert_array_equal(credit.grad(loss)(a, b), b)
    value, (db,) = credit.value_and_grad(loss, ["b"])(a, b)
    np.testing.assert_array_equal(db, a)
    assert_close(value, (widened(a) * widened(b)).sum(-1).numpy())


def test_the_numbers_of_an_op_have_gradients():
    for name, number in (
        ("cross_entropy", "softcap"),
        ("kl_div", "temperature"),
        ("logprob_entropy", "temperature"),
    ):
        arguments = sample(name, (3, 12), np.float64) | {number: 2.5}
        check_gradients(getattr(ops, name), REFERENCES[name], arguments, (number,))


def test_a_number_that_an_op_specialises_on_has_a_gradient_as_an_array():
    arguments = sample("cross_entropy", (3, 12), np.float64)
    slope = credit.grad(ops.cross_entropy, "z_loss")
    assert_close(slope(**arguments, z_loss=np.zeros(())), slope(**arguments, z_loss=0.5))
    with pytest.raises(ArgumentError, match="pass a 0-d array"):
        slope(**arguments, z_loss=0.0)


def test_class_weights_have_a_gradient():
    def reference(logits, target, weight):
        losses = torch.nn.functional.cross_entropy(logits, target, reduction="none")
        return (losses * weight[target]).sum() / weight[target].sum()

    arguments = sample("cross_entropy", (5, 12), np.float64) | {"weight": SMOOTH[0, 0]}
    check_gradients(ops.cross_entropy, reference, arguments, ("logits", "weight"))


X = SMOOTH[0]
PAIR = credit.rowwise(lambda x, k=2, flag=True: (x * k, x.sum()))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: credit.grad(np.sum), ArgumentTypeError, "pass an op"),
        (lambda: credit.grad(PAIR, "y"), ArgumentError, "one or more of x, k, flag"),
        (lambda: credit.grad(PAIR, ()), ArgumentError, "wrt is"),
        (lambda: credit.grad(PAIR, 0), ArgumentError, "wrt is 0"),
        (lambda: credit.grad(PAIR, ("x", "x")), ArgumentError, "each once"),
        (
            lambda: credit.grad(PAIR, "k")(X, upstream=(1, 1)),
            ArgumentTypeError,
            "k is 2, which has no gradient",
        ),
        (lambda: credit.grad(PAIR, "flag")(X, upstream=(1, 1)), ArgumentTypeError, "flag is True"),
        (lambda: credit.grad(PAIR)(X.astype(np.int32), upstream=(1, 1)), ArgumentTypeError, "array of int32"),
        (lambda: credit.grad(PAIR)(X, upstream=X), ArgumentError, "has 2 results"),
        (lambda: credit.grad(PAIR)(X, upstream=(X, X)), ArgumentError, r"upstream\[1\] has shape \(3, 12\)"),
        (lambda: credit.grad(PAIR)(X, upstream=(X, "one")), ArgumentTypeError, "pass an array, a number"),
        (lambda: credit.grad(ops.softmax)(X), ArgumentError, "needs upstream="),
        (lambda: credit.grad(ops.softmax)(X, upstream=SMOOTH), ArgumentError, "broadcasts to its result's"),
        (lambda: credit.grad(ops.layer_norm, "bias")(X, upstream=X), ArgumentTypeError, "bias is None"),
        (lambda: credit.grad(ops.group_norm, "eps"), ArgumentError, "gradients for x, weight and bias"),
        (lambda: credit.grad(ops.group_norm)(X, 2), ArgumentError, "needs upstream="),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
