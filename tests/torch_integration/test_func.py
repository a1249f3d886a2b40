"""`torch.func`, forward mode and batched gradients, against those of PyTorch's own functions."""

import functools

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops

torch = pytest.importorskip("torch")
from torch.autograd import forward_ad  # noqa: E402
from torch.func import functional_call, grad, hessian, jacfwd, jacrev, jvp, vjp, vmap  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

from credit_numba.torch import GroupNorm, LayerNorm  # noqa: E402
from tests.support.training_ops import REFERENCES  # noqa: E402
from tests.torch_integration.support import assert_near, exact  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*deprecated")
SAMPLES = 3


def floats(*shape):
    return lambda: torch.randn(shape, dtype=torch.float64)


def positive(*shape):
    return lambda: torch.rand(shape, dtype=torch.float64) * 0.6 + 0.2


def labels(*shape):
    def make():
        target = torch.randint(6, shape)
        return (
            target.where((torch.rand(shape) > 0.4) | (torch.arange(shape[-1]) == 0), -100)
            if shape
            else target
        )

    return make


def case(name, arrays, **constants):
    label = "-".join(
        [name, *arrays, *map(str, constants.values()), str(len(next(iter(arrays.values()))().shape))]
    )
    return pytest.param(name, arrays, constants, id=label)


CASES = [
    case("softmax", {"x": floats(2, 6)}, axis=0),
    case("rms_norm", {"x": floats(6), "weight": floats(6)}),
    case("rms_norm", {"x": floats(SAMPLES, SAMPLES), "weight": floats(SAMPLES), "residual": floats(3, 3)}),
    case("layer_norm", {"x": floats(2, 2, 6), "weight": floats(6), "bias": floats(6)}),
    case("cross_entropy", {"logits": floats(6), "target": labels()}),
    case("cross_entropy", {"logits": floats(4, 6), "target": labels(4)}, label_smoothing=0.1),
    case("cross_entropy", {"logits": floats(4, 6), "target": positive(4, 6)}),
    case("kl_div", {"student": floats(2, 6), "teacher": floats(2, 6)}, reduction="sum"),
    case(
        "jsd", {"student": floats(2, 6), "teacher": floats(2, 6), "temperature": positive()}, reduction="mean"
    ),
    case(
        "group_norm",
        {"x": floats(2, 4, 3), "weight": floats(4), "bias": floats(4)},
        groups=2,
        activation="silu",
    ),
]
FIELDS = "name", "arrays", "constants"


def pair(name, names, constants):
    """The op and its reference, as functions of the named arrays."""
    return [
        lambda *given, function=function: function(**dict(zip(names, given, strict=True)), **constants)
        for function in (getattr(ops, name), REFERENCES[name])
    ]


def scalar(function):
    return lambda *given: sum(each.sin().sum() for each in tree_leaves(function(*given)))


def assert_same(actual, expected):
    torch.testing.assert_close(
        tree_leaves(actual), tree_leaves(expected), rtol=1e-7, atol=1e-9, equal_nan=True
    )


def in_a_loop(function, arrays, axes):
    size = next(array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None)
    results = [
        tree_leaves(
            function(
                *[
                    each if axis is None else each.select(axis, at)
                    for each, axis in zip(arrays, axes, strict=True)
                ]
            )
        )
        for at in range(size)
    ]
    return [torch.stack(each) for each in zip(*results, strict=True)]


def stacked(makers, axes):
    return [
        make() if axis is None else torch.stack([make() for _ in range(SAMPLES)], axis)
        for make, axis in zip(makers, axes, strict=True)
    ]


@pytest.mark.parametrize(FIELDS, CASES)
def test_vmap_and_gradients_for_each_sample_are_one_call_each(name, arrays, constants, launches):
    ours, stock = pair(name, arrays, constants)
    count = len(arrays)
    alone = [tuple(-1 if at == only else None for at in range(count)) for only in range(count)]
    for axes in [(0,) * count, *alone[::-1]]:
        given = stacked(arrays.values(), axes)
        wrt = tuple(at for at, each in enumerate(given) if each.is_floating_point())
        launches.clear()
        assert_same(vmap(ours, axes)(*given), in_a_loop(stock, given, axes))
        assert_same(
            vmap(grad(scalar(ours), wrt), axes)(*given), in_a_loop(grad(scalar(stock), wrt), given, axes)
        )
        assert len(launches) == 3
    of_loop = grad(scalar(lambda *each: in_a_loop(stock, each, axes)), wrt)
    assert_same(grad(scalar(vmap(ours, axes)), wrt)(*given), of_loop(*given))


@pytest.mark.parametrize(FIELDS, CASES[1::2])
def test_jacobians_and_hessians(name, arrays, constants):
    ours, stock = pair(name, arrays, constants)
    given = [make() for make in arrays.values()]
    wrt = tuple(at for at, each in enumerate(given) if each.is_floating_point())
    expected = jacrev(stock, wrt)(*given)
    assert_same(jacrev(ours, wrt)(*given), expected)
    assert_same(jacfwd(ours, wrt)(*given), expected)
    of_floats = lambda *each: scalar(stock)(*each, *given[len(wrt) :])  # noqa: E731
    expected = torch.autograd.functional.hessian(of_floats, tuple(given[: len(wrt)]))
    assert_same(hessian(scalar(ours), wrt)(*given), expected)


@pytest.mark.parametrize("outer", [jacrev, jacfwd])
@pytest.mark.parametrize("inner", [jacrev, jacfwd])
def test_second_derivatives_in_any_order(outer, inner):
    x = floats(2, 4)()
    assert_same(outer(inner(ops.softmax))(x), jacrev(jacrev(lambda x: x.softmax(-1)))(x))


def test_nested_vmaps(launches):
    x, weight = floats(2, 5, 3, 6)(), floats(6, 4)()

    def nested(function):
        return vmap(vmap(grad(scalar(function), (0, 1)), (1, None)), (None, 1))(x, weight)

    assert_same(nested(ops.rms_norm), nested(REFERENCES["rms_norm"]))
    assert len(launches) == 2


@pytest.mark.parametrize("axes", [(0, 0, None), (None, None, 0), (0, 0, 0)])
def test_class_weights_take_a_loop(axes):
    ours, stock = pair("cross_entropy", ["logits", "target", "weight"], {})
    given = stacked([floats(4, 6), labels(4), positive(6)], axes)
    assert_same(vmap(grad(ours), axes)(*given), in_a_loop(grad(stock), given, axes))
    assert_same(vmap(ours, axes)(*given), in_a_loop(stock, given, axes))


def test_a_sample_whose_labels_are_all_ignored():
    logits, target = floats(2, 3, 6)(), torch.tensor([[-100] * 3, [1, -100, 2]])
    expected = in_a_loop(torch.func.grad_and_value(REFERENCES["cross_entropy"]), [logits, target], (0, 0))
    assert_same(vmap(ops.cross_entropy_with_grad)(logits, target)[::-1], expected)
    assert expected[1][0].isnan() and not expected[0][0].any()


@credit.rowwise(per_row=["seed"])
def noisy(x, seed):
    return x * credit.default_rng(seed).random(len(x))


@pytest.mark.parametrize("shape", [(8,), (1, 8), (2, 8)])
@pytest.mark.parametrize("seeds", ["shared", "for each sample", "for each row"])
def test_a_sample_draws_what_it_would_alone(shape, seeds):
    x, seed = torch.randn(SAMPLES, *shape), torch.tensor(5)
    if seeds != "shared":
        seed = torch.randint(99, (SAMPLES, *shape[:-1]) if seeds == "for each row" else (SAMPLES,))
    axes = (0, None if seeds == "shared" else 0)
    for function in (noisy, grad(scalar(noisy))):
        assert_same(vmap(function, axes)(x, seed), in_a_loop(function, [x, seed], axes))
    assert_same(vmap(lambda x: noisy(x, 5))(x), in_a_loop(lambda x: noisy(x, 5), [x], [0]))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (credit.rowwise(lambda x, y: x + y if np.ndim(y) else x - y), [(2, 4), ()]),
        (credit.rowwise(lambda x, y: (x * y, (x * y).sum())), [(2, 1), ()]),
        (credit.rowwise(lambda x, y: x * y, per_row="y"), [(SAMPLES, 4), (SAMPLES, 1)]),
        (credit.rowwise(lambda x, y: x * y, per_row="y"), [(SAMPLES, SAMPLES), (SAMPLES,)]),
        (credit.rowwise(lambda x, y: (x.reshape(2, -1) * y).T), [(2, 6), (3,)]),
        (credit.grad(credit.rowwise(lambda x, y, gain=2.0: (x * y).sum() * gain), "gain"), [(2, 4), (4,)]),
    ],
)
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_a_body_sees_what_it_would_in_a_loop(function, shapes, axes):
    given = stacked([floats(*shape) for shape in shapes], axes)
    assert_same(vmap(function, axes)(*given), in_a_loop(function, given, axes))


@pytest.mark.parametrize("shape", [(8,), (2, 8)])
@pytest.mark.parametrize("axes", [(0, None), (None, 0)])
def test_mixed_dtypes_come_out_as_in_a_loop(shape, axes, launches):
    scale = credit.rowwise(lambda x, weight: x * weight)
    given = stacked([lambda: torch.randn(shape).bfloat16(), lambda: torch.randn(8)], axes)
    result = vmap(scale, axes)(*given)
    assert len(launches) == 1
    assert_same(result, in_a_loop(scale, given, axes))


def test_no_samples_and_results_with_no_gradient():
    assert vmap(ops.cross_entropy)(torch.ones(0, 2, 4), torch.ones(0, 2, dtype=torch.int64)).shape == (0,)
    x = floats(2, 6)()
    both = credit.rowwise(lambda x: (x.argmax(), x * x))
    assert_same(jvp(lambda x: both(x)[1], (x,), (x,))[1], 2 * x * x)
    assert_same(vmap(both)(x), (x.argmax(-1), x * x))


def test_errors_are_about_one_sample():
    with pytest.raises(credit.CreditError, match=r"weight has shape \(5,\).* x's \(2, 4\)"):
        vmap(ops.rms_norm)(torch.ones(3, 2, 4), torch.ones(3, 5))


def test_arrays_that_no_transform_wraps():
    x, weight = floats(2, 6)(), floats(6)().requires_grad_()
    expected = REFERENCES["rms_norm"](x, weight)
    assert_same(grad(lambda y: (ops.rms_norm(x, weight) * y).sum())(x), expected)
    assert_same(vmap(lambda y: ops.rms_norm(x, weight) * y)(torch.ones(1))[0], expected)
    assert_same(vmap(lambda x: ops.rms_norm(x, weight.detach().numpy()))(x), expected)
    assert_same(vmap(lambda x: ops.softmax(x, out=torch.empty_like(x)))(x), x.softmax(-1))


def test_a_pull_back_that_outlives_its_transform():
    x, upstream = floats(2, 6)(), floats(2, 6)()

    def second(softmax):
        return vjp(lambda x: vjp(softmax, x)[1](upstream)[0], x)[1](upstream)

    assert_same(second(ops.softmax), second(lambda x: x.softmax(-1)))


def test_a_backward_pass_has_the_outside_values_of_its_forward_pass():
    gain = [2.0]
    amplified = credit.rowwise(lambda x: x * gain[0])
    _, pull_back = vjp(amplified, torch.ones(4))
    gain[0] = 3.0
    assert vmap(pull_back)(torch.eye(4))[0].tolist() == (2 * torch.eye(4)).tolist()


def test_forward_mode_takes_a_custom_gradient_at_zero():
    clipped = credit.rowwise(credit.custom_grad(lambda x: x * x, lambda g, y, x: 3 * np.clip(g, -1, 1)))
    assert jvp(clipped, (torch.ones(2),), (torch.full((2,), 5.0),))[1].tolist() == [15, 15]


def test_a_tangent_from_outside_a_body_is_not_dropped():
    with pytest.raises(credit.CreditError, match="a tensor from outside would get no gradient"):
        jacfwd(lambda gain: credit.rowwise(lambda x: x * gain)(torch.ones(4)))(torch.tensor(2.0))


def test_dual_tensors():
    x, tangent = floats(2, 6)().requires_grad_(), floats(2, 6)()

    def derivatives(softmax):
        with forward_ad.dual_level():
            y = softmax(forward_ad.make_dual(x, tangent))
            (gradient,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
            return [forward_ad.unpack_dual(each).tangent for each in (y, gradient)]

    assert_same(derivatives(ops.softmax), derivatives(lambda x: x.softmax(-1)))


@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_vectorised_jacobians_and_hessians(strategy, launches):
    given, functional = (floats(2, 6)(), floats(6)()), torch.autograd.functional
    actual = functional.jacobian(ops.rms_norm, given, vectorize=True, strategy=strategy)
    assert len(launches) <= 3
    assert_same(actual, functional.jacobian(REFERENCES["rms_norm"], given))
    actual = functional.hessian(scalar(ops.rms_norm), given, vectorize=True, outer_jacobian_strategy=strategy)
    assert_same(actual, functional.hessian(scalar(REFERENCES["rms_norm"]), given))


def test_batched_upstreams_of_a_loss(device):
    logits = torch.randn(1024, 4096 if device == "cuda" else 8, device=device, requires_grad=True)
    target, upstreams = torch.arange(1024, device=device) % 8, torch.tensor([1.0, -2.0], device=device)
    (expected,) = torch.autograd.grad(REFERENCES["cross_entropy"](double := exact(logits), target), double)
    for _ in range(3):  # on a GPU, until the forward pass guesses the upstream
        ops.cross_entropy(logits, target).backward()
    gradient = functools.partial(
        torch.autograd.grad, ops.cross_entropy(logits, target), logits, retain_graph=True
    )
    for (actual,) in (gradient(upstreams, is_grads_batched=True), vmap(gradient)(upstreams)):
        assert_near(actual, upstreams[:, None, None] * expected)


def test_gradients_of_modules_for_each_sample(device):
    def gradients(group_norm, layer_norm, cross_entropy, dtype):
        torch.manual_seed(0)
        layers = group_norm(2, 4), torch.nn.Flatten(), layer_norm(32), torch.nn.Linear(32, 6)
        model, x = torch.nn.Sequential(*layers).to(device, dtype), torch.randn(5, 2, 4, 8).to(device, dtype)

        def loss(parameters, x, target):
            return cross_entropy(functional_call(model, parameters, x), target)

        target = torch.randint(6, (5, 2)).to(device)
        return vmap(grad(loss), (None, 0, 0))(dict(model.named_parameters()), x, target).values()

    stock = gradients(
        torch.nn.GroupNorm, torch.nn.LayerNorm, torch.nn.functional.cross_entropy, torch.float64
    )
    for actual, expected in zip(
        gradients(GroupNorm, LayerNorm, ops.cross_entropy, torch.float32), stock, strict=True
    ):
        assert_near(actual, expected)


def test_transforms_inside_torch_compile():
    x, weight = floats(3, 2, 6)(), floats(6)()

    def gradients(norm):
        return vmap(grad(lambda x, weight: norm(x, weight).sin().sum(), 1), (0, None))

    compiled = torch.compile(gradients(ops.rms_norm), fullgraph=True, backend="aot_eager")
    assert_same(compiled(x, weight), gradients(REFERENCES["rms_norm"])(x, weight))


def test_vmap_over_no_samples_gives_a_parameter_zero_gradients():
    weight = torch.ones(4, requires_grad=True)
    torch.vmap(lambda row: ops.rms_norm(row, weight))(torch.ones(0, 4)).sum().backward()
    assert weight.grad.tolist() == [0, 0, 0, 0]
