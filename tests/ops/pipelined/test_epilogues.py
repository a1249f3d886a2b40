"""Biases, gates, residuals and activations, against float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.matmul import activations, kernel
from credit_numba.matmul.variant import Tiling
from credit_numba.ops.pipelined.workload import Choice
from tests.matmul.support import instructions
from tests.support.compare import BFLOAT16
from tests.support.pipelined import ACTIVATIONS, attention_case, conv_case, mlp_case

SYNCS = ["auto", "stream", "tile", "row"]
SMALL = Tiling(64, 64, stages=2)
ALL_OF_MLP = "bias1", "bias2", "w_up", "residual"


@st.composite
def cases(draw, scale=1):
    """One case of each op. An option is present in the simplest example, so that few examples reach all."""

    def some(*names):
        residual = draw(st.sampled_from(["x", "residual", None]))
        return [name for name in (*names, residual) if name and not draw(st.booleans())]

    dtype, rows = draw(st.sampled_from([BFLOAT16, np.float16])), draw(st.integers(1, 9 * scale))
    width, hidden = (8 * draw(st.integers(1, 3 * scale)) for _ in "12")
    activation = draw(st.sampled_from(["silu", "gelu", "relu", "gelu_tanh"]))
    return [
        mlp_case(rows, width, hidden, width, dtype).having(
            *some("bias1", "bias2", "w_up"), activation=activation
        ),
        attention_case(1, 1 + rows, 1, 16, width, width, dtype).having(*some("bias_qkv", "bias_out")),
        conv_case(2, 2, rows, width, hidden, width, dtype).having(
            *some("bias1", "bias2"), output_activation=draw(st.sampled_from(["relu", None]))
        ),
    ]


@pytest.mark.parametrize("sync", SYNCS)
@pytest.mark.parametrize(("op", "examples"), [(0, 2), (1, 1), (2, 1)], ids=["mlp", "attention", "conv"])
def test_every_option_in_the_simulator(op, examples, sync):
    @settings(max_examples=examples)
    @given(drawn=cases(), seed=st.integers(0, 1000))
    def check(drawn, seed):
        with credit.simulate(seed):
            drawn[op].check(drawn[op](sync))

    check()


@settings(max_examples=25)
@given(drawn=cases(4))
def test_every_option_on_the_default_route(drawn):
    for case in drawn:
        case.check(case())


@pytest.mark.gpu
@pytest.mark.parametrize("sync", SYNCS)
@pytest.mark.parametrize("op", range(3), ids=["mlp", "attention", "conv"])
@settings(max_examples=6)
@given(drawn=cases(40))
def test_every_option_on_a_gpu(op, sync, drawn):
    drawn[op].check(drawn[op](sync))


@pytest.mark.parametrize(
    ("case", "first", "second", "portable"),
    [
        (mlp_case(3, 8, 136, 200).having(*ALL_OF_MLP), Tiling(64, 256), Tiling(64, 256), False),
        (mlp_case(67, 8, 104).having(*ALL_OF_MLP, activation="gelu"), Tiling(64, 192), SMALL, False),
        (mlp_case(3, 72, 72).having(*ALL_OF_MLP), SMALL._replace(splits=2), SMALL._replace(splits=2), False),
        (mlp_case(19, 72, 40, 72).having(*ALL_OF_MLP), Tiling(64, 128, 2), Tiling(64, 128), True),
    ],
    ids=["four strips", "overlapping rows", "splits", "portable splits"],
)
def test_ragged_tiles(backend, case, first, second, portable):
    with instructions(portable):
        case.check(case.run(Choice(first, second, 64, "tile")))


def test_splits_in_a_cluster(backend):
    case, tiling = mlp_case(19, 72, 72, 72).having(*ALL_OF_MLP), SMALL._replace(splits=2, is_clustered=True)
    case.check(case.run(Choice(tiling, tiling, 64, "dependent")))


@pytest.mark.gpu
def test_the_largest_portable_tiles():
    case = mlp_case(300, 200, 328, 200).having(*ALL_OF_MLP, activation="relu")
    with instructions(portable=True):
        case.check(case.run(Choice(Tiling(128, 128), Tiling(128, 128, 2), 128, "tile")))


def test_a_table_of_biases_with_no_barrier_races(monkeypatch):
    monkeypatch.setattr(kernel, "sync_block", lambda: None)
    with pytest.raises(credit.RaceError, match="biases"), credit.simulate():
        mlp_case(64).having("bias1")()


@pytest.mark.parametrize("name", activations.ACTIVATIONS)
def test_an_activation_keeps_its_relative_accuracy_in_the_tail(name):
    x = np.linspace(-6, 12, 1001, dtype=np.float32) * (2 if name == "gelu" else 1)
    with np.errstate(all="ignore"):
        found = activations.ACTIVATIONS[name](x)
        ends = activations.ACTIVATIONS[name](np.array([np.inf, np.nan, 3e38, -3e38], np.float32))
    np.testing.assert_allclose(found, ACTIVATIONS[name](x.astype(np.float64)), 2e-5)
    np.testing.assert_array_equal(ends, np.array([np.inf, np.nan, 3e38, 0], np.float32))


def test_the_residual_is_added_before_rounding(backend):
    x, w = np.full((1, 8), 300, np.float16), np.eye(8, dtype=np.float16)
    y = ops.mlp(x, w, 300 * w, activation="relu", residual=np.full_like(x, -60000))
    assert (y == 30000).all()


def test_any_layout_of_a_bias_and_a_residual(backend):
    case = mlp_case(3, 8, 16).having("bias1", "bias2", "residual")
    bias1, bias2, residual = case.options.values()
    gapped = np.full((3, 16), np.nan, np.float16)[:, 8:]
    gapped[...] = residual
    views = {
        "bias1": np.repeat(bias1.astype(np.float32), 3)[::-3],
        "bias2": np.broadcast_to(bias2[1:2], 8),
        "residual": gapped,
    }
    case = case._replace(options=views)
    case.check(case())


def test_a_nan_in_the_residual_stays_in_its_place(backend):
    case = conv_case(1, 2, 2).having("residual", output_activation="relu")
    case.options["residual"][0, 1, 1, 7] = np.nan
    assert np.argwhere(np.isnan(case())).tolist() == [[0, 1, 1, 7]]


def test_a_plan_tells_which_bias_it_was_given(backend):
    for name in ("bias1", "bias2"):
        case = mlp_case(1).having(name)
        case.check(case())


def half(*shape):
    return np.zeros(shape, np.float16)


@pytest.mark.parametrize(
    ("case", "options", "error", "message"),
    [
        (mlp_case(2), {"activation": "tanh"}, ArgumentError, "activation is 'tanh'; use one of 'gelu_tanh'"),
        (mlp_case(2), {"activation": None}, ArgumentError, "activation is None"),
        (mlp_case(2), {"activation": []}, ArgumentError, r"activation is \[\]"),
        (mlp_case(2), {"bias1": half(1, 8)}, ArgumentError, r"bias1 has shape \(1, 8\); .* \(8,\)"),
        (mlp_case(2), {"bias2": 1.0}, ArgumentTypeError, "bias2 is a float"),
        (mlp_case(2), {"bias2": np.zeros(8)}, ArgumentTypeError, "bias2 holds float64; .* or float32"),
        (mlp_case(2), {"w_up": half(16, 8)}, ArgumentError, r"w_up has shape \(16, 8\)"),
        (mlp_case(2), {"residual": half(8)}, ArgumentError, r"residual has shape \(8,\); .* \(2, 8\)"),
        (mlp_case(2), {"residual": np.zeros((2, 8), "f4")}, ArgumentTypeError, "residual holds float32"),
        (attention_case(1, 2), {"bias_qkv": half(16)}, ArgumentError, r"bias_qkv .* \(48,\)"),
        (conv_case(1, 2, 2), {"output_activation": "silu"}, ArgumentError, "use one of 'relu', None"),
        (conv_case(1, 2, 2), {"residual": half(1, 8, 2, 2)}, ArgumentError, r"\(1, 2, 2, 8\)"),
    ],
)
def test_refusals(case, options, error, message):
    with pytest.raises(error, match=message):
        case._replace(options=options)()
