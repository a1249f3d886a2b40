"""The kernels for channels-last `group_norm`, against NumPy in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import credit_numba as credit
from credit_numba import Schedule, ops
from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import blank
from credit_numba.testing import assert_close
from tests.support.compare import BFLOAT16
from tests.support.fake_driver import FakeArray, fake  # noqa: F401
from tests.support.routes import numpy_route

# ruff: noqa: F811
ALL = ("x", "weight", "bias")
HELD = Schedule(cluster=2, threads=32, keep="shared", strip=2)
SPLIT = Schedule(split=3, threads=32, strip=2)
DIFFUSION = blank((16, 512, 128, 128), BFLOAT16, (0, 2, 3, 1))


def channels_last(values, dtype=np.float32):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(values, 1, -1), dtype), -1, 1)


def sample(shape, dtype=np.float32):
    x, upstream = np.random.default_rng(shape).standard_normal((2, *shape))
    weight, bias = np.random.default_rng(0).uniform(0.5, 1.5, (2, shape[1])).astype(np.float32)
    return channels_last(x + 3, dtype), weight, bias, channels_last(upstream, dtype)


def reference(x, groups, weight, bias, upstream, eps, activation):
    """The result, and the gradients by name."""
    x, gradient = x.astype(np.float64), upstream.astype(np.float64)
    weight, bias = [each.reshape(-1, *[1] * (x.ndim - 2)) for each in (weight, bias)]

    def mean(values):
        means = values.reshape(len(x), groups, -1).mean(2, keepdims=True)
        return np.broadcast_to(means, (len(x), groups, x[0].size // groups)).reshape(x.shape)

    deviation = np.sqrt(mean((x - mean(x)) ** 2) + eps)
    y = (normal := (x - mean(x)) / deviation) * weight + bias
    if activation:
        sigmoid = special.expit(y)
        y, gradient = y * sigmoid, gradient * sigmoid * (1 + y * (1 - sigmoid))
    scaled, others = gradient * weight, (0, *range(2, x.ndim))
    dx = (scaled - mean(scaled) - normal * mean(scaled * normal)) / deviation
    return y, {"x": dx, "weight": (gradient * normal).sum(others), "bias": gradient.sum(others)}


def check(x, weight, bias, upstream, groups, schedule=None, eps=1e-5, activation="silu", wrt=ALL):
    y, gradients = reference(x, groups, weight, bias, np.broadcast_to(upstream, x.shape), eps, activation)
    arguments = x, groups, weight, bias, eps, activation
    assert_close(result := ops.group_norm(*arguments, schedule=schedule), y)
    assert np.moveaxis(result, 1, -1).flags.c_contiguous
    actual = credit.grad(ops.group_norm, wrt)(*arguments, upstream=upstream, schedule=schedule)
    for name, each in zip(wrt, actual, strict=True):
        assert_close(each, gradients[name])
        assert name != "x" or each.strides == result.strides


def test_a_cluster_fetches_its_next_strip_while_it_writes(backend):
    check(*sample((3, 32, 5, 15), BFLOAT16), 2, HELD)


def test_each_pass_as_a_launch_of_its_own(backend):
    check(*sample((1, 32, 5, 25), BFLOAT16), 2, SPLIT)


def test_a_cluster_that_takes_three_strips():
    with credit.simulate(seed=2):
        check(*sample((5, 8, 9)), 2, HELD, wrt=("bias",))


@st.composite
def cases(draw):
    groups, each = draw(st.sampled_from([1, 2, 3, 4])), draw(st.sampled_from([2, 1, 3, 4, 10]))
    pixels = draw(st.sampled_from([(2,), (3, 5), (2, 2, 3)]))
    dtype = draw(st.sampled_from([BFLOAT16, np.float16, np.float32]))
    x, weight, bias, upstream = sample((draw(st.integers(1, 2)), max(2, groups * each), *pixels), dtype)
    if skip := draw(st.sampled_from([0, 0, 1, 8])):  # some of a wider image's channels
        x = channels_last(np.concatenate([x[:, :1]] * skip + [x], 1), dtype)[:, skip:]
    upstream = draw(st.sampled_from([upstream, upstream, upstream.copy("C"), upstream[:1, :1]]))
    can_hold = dtype == np.float32 or not (skip % 2 or x.shape[1] % 2)
    cluster, split = draw(st.sampled_from([(2, 1)] * can_hold + [(1, 1), (1, 3)]))
    options = {
        "schedule": Schedule(cluster=cluster, split=split, threads=draw(st.sampled_from([64, 96]))),
        "activation": draw(st.sampled_from(["silu", None])),
        "wrt": draw(st.sampled_from([ALL, ("x",), ("bias",), ("bias", "x", "weight")])),
    }
    return (x, weight, bias, upstream, groups), options


def test_any_groups_and_layouts(backend):
    @settings(max_examples=3 if backend == "simulator" else 6)
    @given(cases())
    def run(case):
        check(*case[0], **case[1])

    run()


def test_groups_that_vectors_straddle_in_pixels_wider_than_a_warp(backend):
    check(*sample((1, 140, 5)), 2, Schedule(cluster=1, threads=96, keep="shared", strip=2), activation=None)


@settings(max_examples=4)
@given(cases())
def test_the_numpy_route_keeps_the_format(case):
    with numpy_route():
        check(*case[0], **case[1] | {"schedule": None})


@pytest.mark.parametrize(
    ("offset", "scale", "eps"),
    [(1e4, 1, 1e-5), (0, 1e37, 1e-5), (1e-30, 1e-33, 0.0)],
    ids=["offset", "huge", "tiny"],
)
def test_the_whole_range_of_floats(backend, offset, scale, eps):
    x, weight, bias, upstream = sample((1, 8, 40))
    check(
        channels_last(offset + scale * (x - 3.0)),
        weight,
        bias,
        upstream * np.float32(scale**0.5),
        2,
        HELD,
        eps,
    )


def test_a_constant_group_is_its_bias_and_a_nan_stays_in_its_own(backend):
    x, weight, bias, _ = sample((1, 12, 40))
    expected = reference(x, 3, weight, bias, x, 1e-5, None)[0]
    x[:, :4], x[0, 5, 7] = 3e38, np.nan
    y = ops.group_norm(x, 3, weight, bias, schedule=Schedule(cluster=2, threads=32))
    assert (y[:, :4] == bias[:4, None]).all() and np.isnan(y[:, 4:8]).all()
    assert_close(y[:, 8:], expected[:, 8:])


@pytest.mark.parametrize("schedule", [HELD, SPLIT], ids=["held", "split"])
def test_in_place_with_more_vectors_than_one_sum_takes(backend, schedule):
    x, weight, bias, _ = sample((1, 8, 1700))
    expected = reference(x, 2, 0 * weight + 1, 0 * bias, x, 1e-5, None)[0]
    assert ops.group_norm(x, 2, out=x, schedule=schedule) is x
    assert_close(x, expected)


def test_rounding_does_not_pile_up_in_a_long_sum(backend):
    x, weight, bias, upstream = sample((1, 32, 2400))
    upstream[...] = 2**24  # beside which a float32 sum drops each 1
    upstream[..., 4:-4] = 1
    schedule = Schedule(split=1, threads=32, keep="reread", strip=32)
    found = credit.grad(ops.group_norm, "bias")(x, 32, weight, bias, upstream=upstream, schedule=schedule)
    assert_close(found, upstream.astype(np.float64).sum((0, 2)))


@pytest.mark.parametrize(
    ("dtype", "schedule"),
    [(np.float64, None), (np.float32, Schedule(batch_invariant=True))],
    ids=["float64", "invariant"],
)
def test_what_takes_a_copy_keeps_the_format_too(dtype, schedule):
    with credit.simulate():
        check(*sample((1, 4, 2, 3), dtype), 2, schedule, wrt=("x",))


def test_a_diffusion_model_reads_its_images_once_in_whole_vectors():
    held = {"upstream": DIFFUSION, "schedule": Schedule(keep="shared")}
    for op, named in ((ops.group_norm, {}), (credit.grad(ops.group_norm), held)):
        explanation = op.explain(DIFFUSION, 32, activation="silu", **named)
        assert explanation.schedule.keep == "shared"
        assert "reads x once" in str(explanation)
    ptx = op.ptx(DIFFUSION, 32, activation="silu", **named)
    assert "cp.async.cg" in ptx and "st.global.v4" in ptx and ".local" not in ptx
    assert "ld.global.v4" in ops.group_norm.ptx(DIFFUSION, 32, schedule=Schedule(keep="reread", strip=32))
    with pytest.raises(ArgumentError, match="these channels-last images cannot run"):
        ops.group_norm.schedule(DIFFUSION, 32, schedule=Schedule(strip=32, keep="shared"))


def test_explain_says_where_the_call_runs():
    x = channels_last(np.ones((2, 8, 4, 4)))
    with numpy_route():
        assert "This call runs in NumPy." in str(ops.group_norm.explain(x, 2))
    with credit.simulate():
        assert ops.group_norm.explain(x, 2).as_dict()["runs"] == "in the simulator"
    assert ops.group_norm.explain(x, 2, device="h100").as_dict()["runs"] is None
    assert ops.group_norm.explain(DIFFUSION, 32).as_dict()["runs"] is None


def test_the_explanation_has_the_keys_of_any_other():
    x = channels_last(np.ones((2, 64, 32, 32)))
    facts, plain = (ops.group_norm.explain(each, 32).as_dict() for each in (x, x.copy()))
    assert list(facts) == list(plain) and list(facts["sweeps"][0]) == list(plain["sweeps"][0])
    assert facts["bytes_per_element"] == {"least": 8, "reread": 4, "retained": 4}
    gradient = credit.grad(ops.group_norm).explain(x, 32, upstream=x).as_dict()
    assert gradient["bytes_per_element"] == {"least": 12, "reread": 12, "retained": 8}
    assert [each["reads"] for each in gradient["passes"]] == [["x"], ["x", "upstream"], ["x", "upstream"]]


def test_one_launch_with_no_copy_and_a_tuned_schedule(fake):
    with fake.on(0):
        x = fake.array(
            shape := (2, 64, 32, 32), BFLOAT16, strides=blank(shape, BFLOAT16, (0, 2, 3, 1)).strides
        )
        quickest = ops.group_norm.tune(x, 4, candidates=2)
        assert ops.group_norm.explain(x, 4).as_dict()["tuned"] and ops.group_norm.schedule(x, 4) == quickest
        assert ops.group_norm.explain(x, 4).as_dict()["runs"] == "on GPU 0"
        fake.forget()
        y = ops.group_norm(x, 4)
    (launch,) = fake.launches
    assert y.strides == x.strides and {x.pointer, y.pointer} <= set(launch.pointers)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((4, 512, 128, 128), BFLOAT16), ((2, 320, 64, 64), np.float16), ((1, 128, 512, 512), np.float32)],
)
def test_full_size(shape, dtype):
    check(*sample(shape, dtype), 32)


@pytest.mark.parametrize("axis", [-1, 2])
def test_axis_names_the_channels(backend, axis):
    x, weight, bias, upstream = sample((1, 4, 3, 2))
    y, gradients = reference(x, 2, weight, bias, np.broadcast_to(upstream[..., :1], x.shape), 1e-5, None)
    x, upstream = np.moveaxis(x, 1, axis), np.moveaxis(upstream[..., :1], 1, axis)[0]
    both = credit.value_and_grad(ops.group_norm, ["x", "bias"])
    result, (dx, dbias) = both(
        x, 2, weight, bias, axis=axis, upstream=upstream, schedule=Schedule(threads=32)
    )
    assert_close(result, np.moveaxis(y, 1, axis))
    assert_close(dx, np.moveaxis(gradients["x"], 1, axis))
    assert_close(dbias, gradients["bias"])
    assert result.strides[1:] == dx.strides[1:] == x.strides[1:]
    with pytest.raises(ArgumentError, match="it names the channels, which follow the batch; use 1 to 3"):
        ops.group_norm(x, 2, axis=0)


def test_a_graph_captures_groups_of_one_channel(fake):
    side, layout = fake.stream(), blank((2, 64, 512, 512), np.dtype(np.float32), (0, 2, 3, 1))
    x, y = [fake.array(layout.shape, stream=side, strides=layout.strides) for _ in range(2)]
    assert ops.group_norm.schedule(x, 64).keep == "reread"
    fake.capturing.add(side)
    ops.group_norm(x, 64, out=y)
    assert [each.is_captured for each in fake.launches] == [True]


def test_more_strips_than_32_bits_can_number_go_to_row_kernels():
    few, many = [blank((count, 2, 2), BFLOAT16, (0, 2, 1)) for count in (2**30, 2**32 + 1)]
    assert ops.group_norm.schedule(few, 1).retain is None and ops.group_norm.schedule(many, 1).retain == 1
