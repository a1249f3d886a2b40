"""Shapes too large to simulate."""

import functools

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.ops.references import WORKLOADS, sample_arguments
from credit_numba.testing.capacity import capacity_edges
from tests.support.compare import BFLOAT16, as_tuple, check_op

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize(
    ("width", "dtype"),
    [
        (4096, np.float32),
        (50257, np.float32),
        (65536, BFLOAT16),
        (65537, np.float16),
        (65536, np.float64),
        (262144, np.float32),
        (2**21 + 3, np.float32),  # too wide for any cluster
    ],
)
def test_default_schedules(name, width, dtype):
    check_op(name, sample_arguments(name, (3, width), dtype))


@pytest.mark.parametrize("keep", ["shared", "registers"])
@pytest.mark.parametrize("cluster", [1, 16])
def test_both_sides_of_the_capacity_limit(keep, cluster):
    schedule = credit.Schedule(cluster=cluster, threads=1024, keep=keep)

    def at_width(width):
        return functools.partial(ops.quantize_rows.schedule, np.empty((1, width), np.float32))

    (widest,) = capacity_edges(at_width, schedule, 2**22)
    check_op("quantize_rows", sample_arguments("quantize_rows", (3, widest), np.float32), schedule)
    with pytest.raises(ValueError, match="over the limit"):
        ops.quantize_rows(np.empty((3, widest + 1), np.float32), schedule=schedule)


@pytest.mark.parametrize("retain", [1, 2])
def test_some_inputs_on_chip_and_the_rest_reread(retain):
    arguments = sample_arguments("weighted_variance_backward", (3, 393216), np.float32)
    check_op("weighted_variance_backward", arguments, credit.Schedule(keep="shared", retain=retain))


def test_many_narrow_rows():
    check_op("layer_norm_backward", sample_arguments("layer_norm_backward", (131072, 8), np.float32))


def test_a_huge_constant_row_sums_accurately():
    torch = pytest.importorskip("torch")
    mean = credit.rowwise(lambda x: x.mean())(torch.full((1, 2**28), 0.1, device="cuda"))
    assert mean.item() == pytest.approx(0.1, rel=1e-5)


def test_more_rows_than_one_grid_line():
    torch = pytest.importorskip("torch")
    x = torch.randn((2**26 + 5, 2), device="cuda")
    for schedule in (None, credit.Schedule(cluster=1)):
        assert torch.equal(credit.rowwise(lambda x: x.max())(x, schedule=schedule), x.amax(-1))


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_full_gpu_gives_the_same_bits_each_time_and_allocates_only_outputs(name):
    torch = pytest.importorskip("torch")
    arguments = sample_arguments(name, (256, 32771), np.float32)
    expected = [torch.from_numpy(result).cuda() for result in check_op(name, arguments)]
    tensors = [torch.from_numpy(argument).cuda() for argument in arguments]
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    repeats = [as_tuple(getattr(ops, name)(*tensors)) for _ in range(10)]
    assert torch.cuda.memory_stats()["allocation.all.allocated"] - before == 10 * len(expected)
    assert all(torch.equal(a, b) for results in repeats for a, b in zip(results, expected, strict=True))
