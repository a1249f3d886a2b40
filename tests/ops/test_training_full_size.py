"""The training ops at sizes too large to simulate, and on other libraries' device arrays."""

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba import ops
from credit_numba.intrinsics.convert import FLOAT8
from credit_numba.testing import assert_close
from tests.support.autograd import by_autograd, torch, upstream_for
from tests.support.compare import BFLOAT16, as_tuple
from tests.support.training_ops import REFERENCES, check_training_op, check_value, sample

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["softmax", "cross_entropy", "logprob_entropy", "kl_div", "jsd"])
@pytest.mark.parametrize(("width", "dtype"), [(50257, np.float32), (128256, BFLOAT16)])
def test_vocabularies(name, width, dtype):
    arguments = sample(name, (24, width), dtype)
    check_value(name, arguments)
    check_training_op(name, arguments)


def test_every_option_of_the_loss_at_once():
    arguments = sample("cross_entropy", (300, 50257), BFLOAT16)
    arguments["target"][::7] = -100
    weight = np.random.default_rng(1).uniform(0.5, 1.5, 50257).astype(np.float32)
    options = {"weight": weight, "label_smoothing": 0.1, "softcap": 30.0, "z_loss": 1e-4}
    check_training_op("cross_entropy", arguments | options)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((131072, 8), np.float32),
        ((3, 2**21 + 3), np.float32),
        ((2500, 4096), BFLOAT16),
        ((300, 65536), BFLOAT16),
    ],
    ids=str,
)
def test_norms_with_their_parameters_gradients(name, shape, dtype):
    check_training_op(name, sample(name, shape, dtype))


@pytest.mark.parametrize(
    ("shape", "dtype", "is_channels_last"),
    [
        ((2, 320, 64, 64), BFLOAT16, False),
        ((2, 320, 64, 64), np.float16, True),
        ((1, 96, 251, 253), np.float32, False),
    ],
    ids=str,
)
def test_group_norm(shape, dtype, is_channels_last):
    random = np.random.default_rng(0)
    x = (1 + random.standard_normal(shape, np.float32)).astype(dtype)
    if is_channels_last:
        x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
    weight, bias = random.uniform(0.5, 1.5, (2, shape[1])).astype(np.float32)
    check_training_op(
        "group_norm", {"x": x, "groups": 32, "weight": weight, "bias": bias, "activation": "silu"}
    )


def on_host(tensor):
    return tensor.float().cpu().numpy().astype(BFLOAT16)


def test_offsets_past_32_bits():
    rows, width, picked = 32769, 131072, [16385, 32768]
    x = torch.empty((rows, width), dtype=torch.bfloat16, device="cuda").normal_()
    before, weight = on_host(x[picked]), np.ones(width, np.float32)

    # Only the picked rows have an upstream gradient, so they alone make the weight's.
    upstream = torch.zeros((rows, 1), device="cuda")
    upstream[picked] = 1
    dweight = credit.grad(ops.rms_norm, "weight")(x, torch.from_numpy(weight).cuda(), upstream=upstream)
    _, (expected,) = by_autograd(REFERENCES["rms_norm"], {"x": before, "weight": weight}, ["weight"])
    assert_close(dweight.cpu().numpy(), expected)

    target = torch.arange(rows, device="cuda")
    losses, _ = ops.cross_entropy_with_grad(x, target, reduction="none", out=x)
    arguments = {"logits": before, "target": np.array(picked), "reduction": "none"}
    (loss,), (gradient,) = by_autograd(REFERENCES["cross_entropy"], arguments, ["logits"])
    assert_close(losses[picked].cpu().numpy(), loss)
    assert_close(on_host(x[picked]), gradient)


@pytest.fixture(params=["cupy", "numba"])
def library(request):
    """A function to the library's device arrays, and one back."""
    if request.param == "numba":
        return cuda.to_device, lambda array: array.copy_to_host()
    cupy = pytest.importorskip("cupy")
    return cupy.asarray, cupy.asnumpy


def test_gradients_of_device_arrays(library):
    to, back = library
    arguments = sample("layer_norm", (300, 1000))
    upstream, names = upstream_for(ops.layer_norm, arguments), tuple(arguments)
    arrays, dy = {name: to(value) for name, value in arguments.items()}, to(upstream)
    results = credit.grad(ops.layer_norm, names)(**arrays, upstream=dy, out=dy)
    assert results[0] is dy
    for result, expected in zip(
        results, by_autograd(REFERENCES["layer_norm"], arguments, names, upstream)[1], strict=True
    ):
        assert type(result) is type(dy)
        assert_close(back(result), expected)


def test_a_mean_loss_over_device_arrays(library):
    to, back = library
    arguments = sample("cross_entropy", (300, 1000))
    logits = to(arguments["logits"])
    loss, _ = ops.cross_entropy_with_grad(logits, to(arguments["target"]), out=logits)
    (expected,), (gradient,) = by_autograd(REFERENCES["cross_entropy"], arguments, ["logits"])
    assert_close(back(loss), expected)
    assert_close(back(logits), gradient)


def test_float8_device_arrays(library):
    to, back = library
    x = sample("softmax", (30, 1000))["x"]
    if not hasattr(array := to(x), "copy_to_host"):
        with pytest.raises(TypeError, match="CuPy lacks"):
            ops.quantize_rows(array, "float8_e4m3fn")
        array, back = cuda.as_cuda_array(array), lambda result: result.copy_to_host()
    (q, scale), expected = ops.quantize_rows(array, "float8_e4m3fn"), ops.quantize_rows(x, "float8_e4m3fn")
    assert q.dtype == FLOAT8
    assert back(q.view(np.uint8)).tobytes() == expected[0].tobytes()
    np.testing.assert_array_equal(back(scale), expected[1])


@pytest.mark.parametrize(("name", "wrt"), [("rms_norm", ("x", "weight")), ("cross_entropy", ())])
def test_tuning_changes_no_input_and_no_result(name, wrt):
    arguments = sample(name, (257, 4104))  # no other test has this shape, and so gets this schedule
    op, arrays = getattr(ops, name), {key: cuda.to_device(value) for key, value in arguments.items()}
    upstream = upstream_for(op, arguments)
    if wrt:
        op, arrays["upstream"] = credit.grad(op, wrt), cuda.to_device(upstream)
    assert op.tune(**arrays, candidates=3) == op.schedule(**arrays)
    assert op.explain(**arrays).as_dict()["tuned"]
    values, gradients = by_autograd(REFERENCES[name], arguments, wrt, upstream)
    for result, expected in zip(as_tuple(op(**arrays)), gradients or values, strict=True):
        assert_close(result.copy_to_host(), expected)
    for key, value in arguments.items():
        np.testing.assert_array_equal(arrays[key].copy_to_host(), value)
