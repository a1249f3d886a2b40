"""The ops as users call them."""

import itertools
import tracemalloc

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError, ArgumentTypeError, DeviceError
from tests.support.compare import BFLOAT16
from tests.support.pipelined import attention_case, conv_case, mlp_case

CASES = {
    "mlp": mlp_case(5, 16, 24, dtype=BFLOAT16),
    "attention": attention_case(2, 3),
    "conv": conv_case(2, 2, 3),
}
EACH = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def with_x(case, x):
    return case._replace(arrays=(x, *case.arrays[1:]))


@EACH
@pytest.mark.parametrize("sync", ["auto", "stream", "tile", "row"])
def test_each_sync(backend, case, sync):
    case.check(case(sync))


@pytest.mark.parametrize(
    "case", [mlp_case(40, 64, 128, 32), attention_case(2, 70, 3, 32, 24), conv_case(2, 5, 4, 16, 24, 8)]
)
def test_outside_a_simulation(case):
    case.check(case())


@EACH
def test_no_rows(backend, case):
    assert with_x(case, case.arrays[0][:0])().shape == (0, *case.problem.result_shape[1:])


@EACH
def test_nan_stays_in_its_own_row_sequence_or_image(backend, case):
    x = case.arrays[0].copy()
    x[1].flat[0] = np.nan
    y = with_x(case, x)("tile")
    case.check(y[:1], case.expected()[:1])
    assert np.isnan(y[1].astype(np.float32).flat[0])


def check_causality(case, token, value):
    x = case.arrays[0].copy()
    x[0, token, 3] = value
    y = with_x(case, x)("stream")
    case.check(y[0, :token], case.expected()[0, :token])
    assert not np.isfinite(y[0, token:].astype(np.float32)).any()
    case.check(y[1:], case.expected()[1:])


@pytest.mark.parametrize(
    ("case", "token", "value"),
    [(attention_case(1, 70), 69, np.nan), (attention_case(2, 5, size=80, dtype=BFLOAT16), 2, -np.inf)],
)
def test_a_later_token_reaches_no_earlier_one(backend, case, token, value):
    check_causality(case, token, value)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("token", [1, 63, 64, 100, 129])
def test_causality_outside_a_simulation(token, value):
    check_causality(attention_case(2, 130, 2), token, value)


def test_a_single_value_that_overflows_reaches_no_earlier_token(backend):
    x, w_qkv, w_out = (each.copy() for each in attention_case(1, 4).arrays)
    x[0, :, 0], w_qkv[:, 0] = (0, 0, 300, 0), 0
    w_qkv[-1, 0] = 300
    case = attention_case(1, 4)._replace(arrays=(x, w_qkv, w_out))
    y = case()
    case.check(y[0, :2], case.expected()[0, :2])
    assert not np.isfinite(y[0, 2:]).any()


def test_numpy_and_the_kernel_share_one_gelu():
    x, identity = np.linspace(-7, -3.5, 8).astype(BFLOAT16)[None], np.eye(8, dtype=BFLOAT16)
    with credit.simulate():
        simulated = ops.mlp(x, identity, identity)
    np.testing.assert_array_equal(ops.mlp(x, identity, identity), simulated)
    assert float(simulated[0, 4]) == pytest.approx(-2.29e-7, rel=0.005)


def peak(case):
    tracemalloc.start()
    try:
        case()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_convolution_in_numpy_does_not_hold_all_its_patches():
    case = conv_case(8, 48, 48, 16, 16, 16)
    case()  # a GPU would compile first
    assert peak(case) < 12 * case.arrays[0].nbytes


def test_attention_in_numpy_takes_memory_in_proportion_to_its_tokens():
    short, long = attention_case(1, 512), attention_case(1, 2048)
    short(), long()  # a GPU would compile first
    assert peak(long) < 5 * peak(short)


def test_a_forward_mode_tangent_is_refused():
    torch = pytest.importorskip("torch")
    x = torch.ones(8, 8, dtype=torch.float16)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ArgumentError, match="w1 has a forward-mode"):
        ops.mlp(x, torch.autograd.forward_ad.make_dual(x, x), x)


@EACH
def test_rows_with_gaps_between_them(backend, case):
    *batch, width = case.arrays[0].shape
    x = np.full((*batch, width + 8), np.nan, case.arrays[0].dtype)[..., :width]
    x[...] = case.arrays[0]
    case.check(with_x(case, x)())


@pytest.mark.parametrize("batch", [(), (2, 1, 3)])
def test_the_mlp_takes_any_leading_axes(backend, batch):
    case = mlp_case(int(np.prod(batch)))
    case = with_x(case, case.arrays[0].reshape(*batch, 8))
    case.check(case())


def test_scores_far_beyond_the_range_of_exp(backend):
    x, w_qkv, w_out = (case := attention_case(1, 5)).arrays
    w_qkv = w_qkv.copy()
    w_qkv[:32] *= 64
    case = case._replace(arrays=(x, w_qkv, w_out))
    case.check(case())


def half(*shape):
    return np.zeros(shape, np.float16)


@pytest.mark.parametrize(
    ("op", "changes", "error", "message"),
    [
        ("mlp", {"sync": "column"}, ArgumentError, "sync is 'column'"),
        ("mlp", {"sync": half(30, 30)}, ArgumentError, r"(?s)^sync is .{1,120}; use one of"),
        # Neither could be copied, so each must be refused before that.
        ("mlp", {"x": np.broadcast_to(half(8), (2**50, 8))}, ArgumentError, r"x has \d+ rows, over"),
        ("mlp", {"residual": np.broadcast_to(half(8), (2**50, 8))}, ArgumentError, "residual has shape"),
        ("mlp", {"x": 1.0}, ArgumentTypeError, "x is a float"),
        ("mlp", {"w2": np.ones((8, 16), BFLOAT16)}, ArgumentTypeError, "w2 holds bfloat16"),
        ("mlp", {"w1": half(8, 16)}, ArgumentError, r"\[hidden, inputs\]"),
        ("mlp", {"w2": half(3, 16)}, ArgumentError, "rows in w2 is 3"),
        ("attention_block", {"heads": 2}, ArgumentError, "heads is 2, so each has 8"),
        ("attention_block", {"heads": 0}, ArgumentError, "heads is 0"),
        ("attention_block", {"x": half(8)}, ArgumentError, r"\[..., tokens, inputs\]"),
        ("conv_pair", {"w1": half(8, 8, 3, 3)}, ArgumentError, r"\[hidden, 3, 3, inputs\]"),
        ("conv_pair", {"x": half(1, 2, 2, 3), "w1": half(8, 3, 3, 3)}, ArgumentError, "channels in x is 3"),
    ],
)
def test_refusals(op, changes, error, message):
    valid = {
        "mlp": {"x": half(2, 8), "w1": half(16, 8), "w2": half(8, 16)},
        "attention_block": {"x": half(2, 8), "w_qkv": half(48, 8), "w_out": half(8, 16), "heads": 1},
        "conv_pair": {"x": half(1, 2, 2, 8), "w1": half(8, 3, 3, 8), "w2": half(8, 3, 3, 8)},
    }
    with pytest.raises(error, match=message):
        getattr(ops, op)(**valid[op] | changes)


def test_a_gpu_without_the_instructions_is_refused():
    with credit.simulate(arch="sm_75"), pytest.raises(DeviceError, match="sm_80 or later"):
        CASES["mlp"]()


def test_the_weights_of_pytorch_modules():
    torch = pytest.importorskip("torch")
    attend = torch.nn.MultiheadAttention(32, 2, bias=False, batch_first=True, dtype=torch.float16)
    x, later = torch.randn(2, 5, 32, generator=torch.manual_seed(0)).half(), torch.ones(5, 5).triu(1).bool()
    arguments = x, attend.in_proj_weight, attend.out_proj.weight, 2
    with pytest.raises(ArgumentError, match="w_qkv requires a gradient"):
        ops.attention_block(*arguments)
    compiled = torch.compile(lambda *each: ops.attention_block(*each) + 0, backend="eager")
    for mode, call in itertools.product(
        [torch.no_grad, torch.inference_mode], [ops.attention_block, compiled]
    ):
        with mode():
            torch.testing.assert_close(
                call(*arguments), attend(x, x, x, attn_mask=later)[0], rtol=0, atol=2e-3
            )
