"""Rows wider than a cluster: resident clusters, and online sums."""

import subprocess
import sys

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import Schedule, ops
from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import blank
from credit_numba.testing import assert_close
from tests.cases.forms import FORMS
from tests.support.compare import BFLOAT16
from tests.support.fake_driver import fake  # noqa: F401
from tests.support.strips import by_columns

F4, F8 = np.float32, np.float64
RESIDENT = Schedule(1, 32, "shared", split=3)
WIDE = blank((64, 2**22), np.dtype(F4))


@pytest.mark.parametrize(
    ("name", "width", "dtype", "schedule"),
    [
        ("cross_entropy_with_grad", 333, BFLOAT16, Schedule(2, 32, "shared", split=2, online=True)),
        ("layer_norm", 131, F4, Schedule(1, 32, "registers", split=3)),
        ("log_softmax", 700, F8, Schedule(1, 32, split=2, online=True)),
    ],
)
def test_ops(name, width, dtype, schedule):
    form = FORMS[name]
    sample = form.sample(width, dtype)
    with credit.simulate(seed=1):
        form.check(form(sample, schedule=schedule), form.expected(sample))


@pytest.mark.parametrize(
    "schedule",
    [
        Schedule(1, 96, "registers", split=3, online=True),
        Schedule(2, 32, "registers", split=2, online=True),
        Schedule(4, 160, "reread", online=True),
    ],
)
def test_parts_in_registers_and_online_totals_of_several_warps(backend, schedule):
    x = 5 * np.random.default_rng(0).standard_normal((5, 1003), F4)
    x[1, :900], x[2] = -np.inf, np.sort(x[2])
    powers = np.exp(x.astype(F8) - x.max(-1, keepdims=True))
    assert_close(ops.softmax(x, out=x, schedule=schedule), powers / powers.sum(-1, keepdims=True))


@pytest.mark.parametrize("columns", [slice(0, None, 2), slice(1, 257)], ids=["strided", "out of phase"])
def test_parts_in_registers_of_which_only_the_weights_load_ahead(columns):
    random = np.random.default_rng(0)
    x, weight = random.standard_normal((5, 512), F4)[:, columns], random.standard_normal(256, F4)
    function = credit.rowwise(lambda x, weight: x * weight / abs(x * weight).sum())
    with credit.simulate(resident_blocks=4):
        actual = function(x, weight, schedule=Schedule(1, 32, "registers", split=2))
    products = x.astype(F8) * weight
    assert_close(actual, products / abs(products).sum(-1, keepdims=True))


def test_resident_rows_finish_on_a_device_that_only_just_holds_them(assembled_once):
    x = np.random.default_rng(0).standard_normal((3, 200), F4)
    x[0] *= F4(1e30)  # its first cluster computes it again
    expected = x.astype(F8) / np.sqrt((x.astype(F8) ** 2).mean(-1, keepdims=True) + 1e-6)
    with credit.simulate(seed=2, resident_blocks=4):
        assert_close(ops.rms_norm(x, eps=1e-6, out=x, schedule=RESIDENT), expected)


@pytest.mark.parametrize(
    "schedule", [Schedule(1, 32, split=2, online=True), Schedule(1, 32, "reread", strip=8, online=True)]
)
def test_online_sums_keep_the_meaning_of_infinities(schedule):
    x = np.tile(np.linspace(-300, 300, 70, dtype=F4), (7, 1))
    x[1] = x[1, ::-1]
    x[2, :-1], x[3], x[4, 5], x[5, 9], x[6] = -np.inf, -np.inf, np.inf, np.nan, x[6] - 1e4
    x = by_columns(x)
    with np.errstate(invalid="ignore"):
        powers = np.exp(x.astype(F8) - x.max(-1, keepdims=True))
        expected = powers / powers.sum(-1, keepdims=True), np.logaddexp.reduce(x.astype(F8), -1)
    with credit.simulate(seed=3):
        assert_close(ops.softmax(x, schedule=schedule), expected[0])
        assert_close(ops.logsumexp(x, schedule=schedule), expected[1])


def test_an_online_sum_takes_a_shift_that_is_guarded_against_infinities():
    function = credit.rowwise(lambda x: np.exp(x - np.clip(x.max(), -1e30, 1e30)).sum())
    x = by_columns(np.array([[-np.inf] * 3, [0, np.inf, 1], [2, -np.inf, 2]], F4))
    with credit.simulate():
        assert function(x, schedule=Schedule(1, 32, "reread", strip=4, online=True)).tolist() == [
            0,
            np.inf,
            2,
        ]


@pytest.mark.parametrize(
    "body",
    [
        lambda x: np.exp(x - x.min()).sum(),
        lambda x: np.exp(2 * x - x.max()).sum(),
        lambda x: (np.exp(x - x.max()) * x).sum(),
        lambda x: (np.exp(x - x.max()) * (x - x.max())).sum(),
        lambda x: (np.exp(x - x.max()) ** 2).sum(),
        lambda x: np.exp(x - x.max()).sum() + (x == x.max()).sum(),
        lambda x: np.exp(x - x.max()).prod(),
    ],
)
def test_a_sum_that_cannot_be_rescaled_is_not_online(body):
    with pytest.raises(ArgumentError, match="online needs"):
        credit.rowwise(body).schedule(WIDE, schedule=Schedule(online=True))


def test_wide_rows_save_reads_by_default():
    held, wider = (ops.softmax.schedule(blank((64, width), np.dtype(F4))) for width in (2**20, 2**24))
    assert (held.keep != "reread", held.split > 1, wider.keep, wider.online) == (True, True, "reread", True)


@pytest.mark.parametrize(
    ("op", "schedule", "message"),
    [
        (ops.softmax, Schedule(1, 1024, "shared", split=133), "must all run at once, and the GPU holds 132"),
        (ops.softmax, Schedule(1, 256, "shared", split=8), "a larger split"),
        (
            credit.rowwise(lambda x: x.cumsum()),
            Schedule(keep="shared", split=128),
            "only for plain reductions",
        ),
    ],
)
def test_refusals(op, schedule, message):
    with pytest.raises(ArgumentError, match=message):
        op.schedule(WIDE, schedule=schedule)


def test_a_resident_row_is_launched_cooperatively_on_no_more_than_fits(fake):  # noqa: F811
    x, schedule = fake.array(WIDE.shape), Schedule(2, 512, "shared", split=74)
    ops.softmax(x, schedule=schedule)
    assert [(each.grid[0], each.is_cooperative, each.starts_early) for each in fake.launches] == [
        (256, True, False)
    ] * 2
    with pytest.raises(ArgumentError, match="must all run at once, and the GPU holds 128"):
        ops.softmax(x, schedule=Schedule(2, 512, "shared", split=130))  # the profile has room for 132


_REPLAYS = """
import torch
from credit_numba import Schedule, ops

x = torch.randn(9, 2**21 + 3, device="cuda")
y, schedule = torch.empty_like(x), {!r}
ops.softmax(x, out=y, schedule=schedule)
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    ops.softmax(x, out=y, schedule=schedule)
for _ in range(50):
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y.double(), x.double().softmax(-1), rtol=1e-5, atol=0)
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    "schedule",
    [
        Schedule(1, 512, "shared", split=80, online=True),
        Schedule(2, 256, "shared", split=80),
        Schedule(1, 512, "registers", split=66, online=True),
        Schedule(1, 256, split=128, online=True),
    ],
)
def test_graphs_replay_wide_rows(schedule):
    pytest.importorskip("torch")
    subprocess.run([sys.executable, "-c", _REPLAYS.format(schedule)], check=True, timeout=120)


def test_a_graph_captures_wide_rows_that_have_their_out(fake):  # noqa: F811
    side = fake.stream()
    x, y = [fake.array((256, 2**20), stream=side) for _ in range(2)]
    assert ops.softmax.schedule(x).split > 1
    ops.softmax(x, out=y)
    fake.forget()
    fake.capturing.add(side)
    ops.softmax(x, out=y)
    assert [each.is_captured for each in fake.launches] == [True]
