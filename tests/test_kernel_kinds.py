"""One small call of each kind of kernel that `SCHEDULE_KINDS` lacks, for compute-sanitizer to watch."""

import numpy as np
import pytest
from scipy import special

import credit_numba as credit
from credit_numba import Schedule, ops
from credit_numba.matmul.stage import with_patches
from credit_numba.matmul.variant import Tiling
from credit_numba.ops.pipelined.workload import Choice
from tests.support.pipelined import attention_case, conv_case, mlp_case

pytestmark = pytest.mark.gpu


def entropy(x):
    p = special.softmax(x, axis=-1)
    return -(p * np.log(p + 1e-12)).sum(-1)


def weight_gradient(x):
    return (x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)).sum(0)


def scaled_sum(x, weight):
    return (x * weight / np.sqrt((x * x).mean() + 1e-6)).sum()


def summed_gradient(x, schedule):
    return credit.grad(credit.rowwise(scaled_sum), "weight")(x, np.ones_like(x[0]), schedule=schedule)


def of_rows(function):
    return credit.rowwise(lambda x: function(x)), function


SOFTMAX = ops.softmax, lambda x: special.softmax(x, axis=-1)
CUMSUM = of_rows(lambda x: np.cumsum(x, axis=-1))
SUMS = summed_gradient, weight_gradient
ROWS = {
    "staged": (SOFTMAX, (70, 21), "C", Schedule(threads=64, keep="shared", rows_per_block=16)),
    "online": (SOFTMAX, (3, 1531), "C", Schedule(2, 64, "reread", online=True)),
    "resident": (SOFTMAX, (3, 2048), "C", Schedule(2, 64, "shared", split=2)),
    "resident registers": (SOFTMAX, (3, 2048), "C", Schedule(1, 64, "registers", split=3, online=True)),
    "kept row": (of_rows(entropy), (3, 1536), "C", Schedule(2, 64, "shared", retain=2)),
    "strip": (SOFTMAX, (40, 300), "F", Schedule(2, 64, "registers", strip=8)),
    "strip shared": (SOFTMAX, (40, 300), "F", Schedule(2, 64, "shared", "barrier", strip=8)),
    "strip split": (SOFTMAX, (40, 300), "F", Schedule(1, 64, "reread", split=2, strip=8, online=True)),
    "strip fitted": (SOFTMAX, (6, 300), "F", Schedule(1, 64, "reread", strip=8)),
    "strip scan": (CUMSUM, (40, 300), "F", Schedule(2, 64, strip=8)),
    "strip sums": (SUMS, (40, 300), "F", Schedule(2, 64, strip=8)),
    "column sums": (SUMS, (9, 1536), "C", Schedule(2, 64, "shared")),
    "scan": (CUMSUM, (3, 1531), "C", Schedule(2, 64, "shared")),
    "split scan": (CUMSUM, (3, 1531), "C", Schedule(1, 64, split=2)),
    "selection": (of_rows(lambda x: np.median(x, axis=-1)), (2, 1531), "C", Schedule(2, 64)),
    "top-k": (of_rows(lambda x: np.sort(x)[..., -8:]), (2, 1531), "C", Schedule(2, 64)),
    "sort": (of_rows(np.sort), (2, 300), "C", Schedule(2, 64)),
}


@pytest.mark.parametrize("kind", ROWS)
def test_rows(kind):
    (op, reference), shape, order, schedule = ROWS[kind]
    x = np.random.default_rng(0).standard_normal(shape).astype(np.float32, order=order)
    np.testing.assert_allclose(op(x, schedule=schedule), reference(x.astype(np.float64)), 1e-4, 1e-4)


def test_a_draw():
    x = np.random.default_rng(0).standard_normal((2, 1536)).astype(np.float32)
    tokens = ops.sample(x, top_k=5, top_p=0.9, seed=1, schedule=Schedule(2, 64))
    assert (np.argsort(x)[:, -5:] == tokens[:, None]).any(1).all()


@pytest.mark.parametrize("schedule", [Schedule(cluster=2, keep="shared"), Schedule(split=2)], ids=str)
def test_a_channels_last_group_norm(schedule):
    x = np.random.default_rng(0).standard_normal((2, 12, 12, 32)).astype(np.float32).transpose(0, 3, 1, 2)
    groups = x.astype(np.float64).reshape(2, 4, -1)
    expected = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)
    found = ops.group_norm(x, 4, eps=1e-5, schedule=schedule)
    np.testing.assert_allclose(found, expected.reshape(x.shape), 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("case", "link", "splits"),
    [
        (mlp_case(70, 72, 72).having("bias1", "w_up", "residual"), "tile", 2),
        (conv_case(2, 5, 7).having("bias1", "x"), "dependent", 1),
        (attention_case(1, 40, 2), "row", 1),
    ],
    ids=["mlp", "convolution", "attention"],
)
def test_a_pipeline(case, link, splits):
    tiling = Tiling(64, 64, splits, 2)
    case.check(case.run(Choice(tiling, tiling, 64, link)))


def test_a_product_split_over_a_cluster():
    case, tiling = mlp_case(70, 392, 72).having("bias1", "w_up"), Tiling(64, 64, 2, 2, is_clustered=True)
    case.check(case.run(Choice(tiling, tiling, 64, "dependent")))


def test_a_cluster_with_patches():
    case = conv_case(2, 5, 7, 328, 72, 8).having("bias1")
    tilings = [with_patches(Tiling(64, 64, 2, 3), shape) for shape in case.problem.workload[:2]]
    case.check(case.run(Choice(*tilings, 1, "dependent")))
