import copy
import warnings

import pytest

import credit_numba as credit

torch = pytest.importorskip("torch")
import credit_numba.torch as ours  # noqa: E402
from credit_numba.torch import modules  # noqa: E402
from tests.torch_integration.support import assert_near, assert_same_function, exact, leaf  # noqa: E402

NORMS = [
    ("LayerNorm", (12,), {}),
    ("LayerNorm", ((6, 12),), {"bias": False, "eps": 0.1}),
    ("LayerNorm", (12,), {"elementwise_affine": False}),
    ("RMSNorm", ((6, 12),), {}),
    ("RMSNorm", (12,), {"eps": 0.1, "elementwise_affine": False}),
    ("GroupNorm", (2, 6), {}),
    ("GroupNorm", (3, 6), {"affine": False}),
]


@pytest.mark.parametrize(("name", "given", "named"), NORMS)
def test_norms_load_pytorchs_state(device, name, given, named):
    theirs = getattr(torch.nn, name)(*given, **named, device=device)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    module = getattr(ours, name)(*given, **named, device=device)
    module.load_state_dict(theirs.state_dict())
    assert isinstance(module, type(theirs))
    assert_same_function(
        lambda x, *parameters: module(x),
        lambda x, *parameters: torch.func.functional_call(
            theirs, dict(zip(theirs.state_dict(), parameters, strict=True)), x
        ),
        leaf(2, 6, 12, device=device),
        *module.parameters(),
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_rms_norms_default_epsilon(dtype):
    x = torch.full((1, 4), 1e-4, dtype=dtype)
    assert_near(ours.RMSNorm(4, dtype=dtype)(x), torch.nn.RMSNorm(4, dtype=dtype)(x))


@pytest.mark.parametrize(("name", "given", "named"), NORMS)
@pytest.mark.parametrize("is_enabled", [False, True])
def test_norms_have_pytorchs_dtype_under_cuda_autocast(name, given, named, is_enabled):
    """Fake tensors follow CUDA's rules with no GPU, where `torch.autocast` would turn itself off."""
    from torch._subclasses import FakeTensorMode

    torch.set_autocast_enabled("cuda", is_enabled)
    try:
        for dtype in (torch.bfloat16, torch.float16, torch.float32, torch.float64):
            with FakeTensorMode(), torch.no_grad():
                x, options = (
                    torch.empty(2, 6, 12, dtype=dtype, device="cuda"),
                    {"device": "cuda", "dtype": dtype},
                )
                actual, stock = (
                    getattr(each, name)(*given, **named, **options)(x) for each in (ours, torch.nn)
                )
            assert actual.dtype == stock.dtype
    finally:
        torch.set_autocast_enabled("cuda", False)


@pytest.mark.parametrize(("name", "given", "named"), [NORMS[0], NORMS[3], NORMS[5]])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_norms_have_pytorchs_values_under_autocast(device, name, given, named, is_compiled):
    x, upstream = leaf(2, 6, 12, device=device, dtype=torch.bfloat16), torch.randn(2, 6, 12, device=device)
    module, stock = (getattr(each, name)(*given, **named, device=device) for each in (ours, torch.nn))
    run = torch.compile(module, backend="aot_eager", fullgraph=True) if is_compiled else module
    with torch.autocast(device, torch.bfloat16), warnings.catch_warnings(action="ignore"):
        actual, dtype = run(x), stock(x).dtype
    expected = stock.double()(wide := exact(x).to(device))
    assert actual.dtype == dtype
    assert_near(actual, expected)
    upstream = upstream.to(dtype)
    assert_near(
        torch.autograd.grad(actual, x, upstream)[0], torch.autograd.grad(expected, wide, upstream.double())[0]
    )


def test_the_norms_for_autocast_do_not_round_to_half_precision():
    x, weight = leaf(2, 12, dtype=torch.bfloat16), leaf(12)
    results = (
        modules.layer_norm_to_float32(x, weight, None, 1e-5),
        modules.rms_norm_to_float32(x, weight, 1e-5),
    )
    for actual, stock in zip(results, (torch.layer_norm, torch.rms_norm), strict=True):
        assert actual.dtype == torch.float32
        assert_near(actual, stock(exact(x), (12,), exact(weight), eps=1e-5))


def test_group_norm_with_silu():
    module = copy.deepcopy(ours.GroupNorm(2, 4, activation="silu"))
    assert "activation='silu'" in repr(module)
    reference = torch.nn.Sequential(torch.nn.GroupNorm(2, 4), torch.nn.SiLU()).double()
    assert_same_function(module, reference, leaf(2, 4, 3, 3))


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 5, 3, 4)])
@pytest.mark.parametrize("has_probabilities", [False, True])
def test_the_loss_has_its_classes_on_axis_1(shape, has_probabilities, reduction):
    axis = min(1, len(shape) - 1)
    target = torch.randn(shape).softmax(axis)
    target = target if has_probabilities else target.argmax(axis)
    weight, options = torch.rand(5), {"reduction": reduction, "label_smoothing": 0.1}
    module = ours.CrossEntropyLoss(weight, **options)
    theirs = torch.nn.CrossEntropyLoss(exact(weight), **options)
    assert module.state_dict().keys() == theirs.state_dict().keys()
    assert_same_function(module, theirs, leaf(*shape), target)


def test_the_losss_extras():
    def reference(logits, target):
        capped = 2 * (logits / 2).tanh()
        return torch.nn.functional.cross_entropy(capped, target) + 0.1 * capped.logsumexp(1).square().mean()

    assert_same_function(
        ours.CrossEntropyLoss(softcap=2.0, z_loss=0.1), reference, leaf(3, 5), torch.arange(3)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ours.LayerNorm(4, elementwise_affine=False)(torch.ones(2, 5)), "ends in normalized_shape"),
        (lambda: ours.GroupNorm(2, 4, activation="relu"), 'use None or "silu"'),
        (lambda: ours.CrossEntropyLoss()(torch.ones(2, 5), torch.tensor([0])), r"labels of shape \(2,\)"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(credit.CreditError, match=message):
        call()
