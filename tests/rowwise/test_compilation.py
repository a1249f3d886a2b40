"""What the compiler makes of a function: its passes, traffic, schedule and PTX. None of it needs a GPU."""

import re

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.ops.references import WORKLOADS, sample_arguments
from credit_numba.rowwise.runtime.op_impl import impl
from tests.support.compare import BFLOAT16
from tests.support.schedules import SCHEDULE_KINDS, kind_name


def program_of(op, *arguments):
    return impl(op).plan(impl(op).take(arguments, {}), None).compilation.program


def compiled(op, arguments, schedule=None, arch="sm_90"):
    return impl(op).compile(impl(op).take(arguments, {}), schedule, arch)


@pytest.mark.parametrize(
    ("name", "reductions", "least", "reread", "retained"),
    [
        ("layer_norm_backward", [1, 4], 12, 12, 8),
        ("weighted_variance_backward", [2, 4], 16, 20, 12),
        ("pearson_backward", [2, 5], 16, 16, 8),
        ("softmax_logits_backward", [1, 2], 12, 12, 8),
        ("lars_step", [2], 20, 12, 12),
        ("quantize_rows", [1], 5, 4, 4),
    ],
)
def test_stages_and_traffic(name, reductions, least, reread, retained):
    program = program_of(getattr(ops, name), *sample_arguments(name, (2, 64), np.float32))
    assert [len(stage.reductions) for stage in program.stages] == reductions
    assert program.traffic() == (least, reread, retained)


def test_a_free_reduction_joins_the_pass_that_reads_its_input():
    x = np.ones((2, 64), np.float32)
    program = program_of(credit.rowwise(lambda x, y: (x - (x * y).sum()).max() + y.sum()), x, x)
    assert [len(stage.reductions) for stage in program.stages] == [2, 1]
    assert program.traffic().retained == 4


def test_a_partial_schedule_is_completed():
    schedule = ops.quantize_rows.schedule(
        np.empty((1, 9000), np.float32), schedule=credit.Schedule(threads=96)
    )
    assert schedule.threads == 96
    assert None not in (schedule.cluster, schedule.keep, schedule.exchange)


def test_under_one_schedule_scalars_and_shapes_share_a_kernel_while_flags_specialise(backend):
    @credit.rowwise
    def scaled(x, factor, negate=False):
        result = (x - x.sum() / len(x)) * factor
        return -result if negate else result

    schedule = credit.Schedule(cluster=1, threads=32, keep="registers")
    for rows, width, factor in [(2, 64, 0.5), (3, 96, 2.0), (1, 128, -0.0), (1, 128, 0.0)]:
        x = np.tile(np.array([1, 3], np.float32), (rows, width // 2))
        result = scaled(x, factor, schedule=schedule)
        assert result.tobytes() == ((x - 2) * np.float32(factor)).tobytes()
    assert len(impl(scaled)._sources) == 1
    assert sum(len(source.compiled) for source in impl(scaled)._sources.values()) == (backend == "gpu")
    np.testing.assert_array_equal(scaled(x, 1.0, negate=True, schedule=schedule), 2 - x)
    assert len(impl(scaled)._sources) == 2


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize(("width", "dtype"), [(65536, np.float32), (50257, BFLOAT16)])
def test_ptx_has_wide_accesses_and_no_doubles_or_local_memory(name, width, dtype):
    ptx = getattr(ops, name).ptx(
        *sample_arguments(name, (2, width), dtype), schedule=credit.Schedule(8, keep="shared")
    )
    assert ".f64" not in ptx
    assert ".local" not in ptx
    assert "cp.async.bulk" in ptx
    assert "st.async" in ptx
    assert re.search(r"ld\.shared\.v4", ptx)
    assert name == "quantize_rows" or re.search(r"st\.global\.v4", ptx)


def test_a_narrow_scan_shuffles_under_the_whole_warps_mask():
    """With a mask for each team, the hardware takes a warp's teams in turn."""
    schedule = credit.Schedule(threads=64, rows_per_block=16)
    ptx = credit.rowwise(lambda x: x.cumsum()).ptx(np.ones((64, 32), np.float32), schedule=schedule)
    masks = set(re.findall(r"shfl\.sync.*, (%r\d+);", ptx))
    assert masks
    assert all(re.search(rf"mov\.\w32\s+{mask}, -1;", ptx) for mask in masks)


@pytest.mark.parametrize("schedule", SCHEDULE_KINDS, ids=kind_name)
def test_every_schedule_kind_assembles(schedule):
    kernel = compiled(
        ops.pearson_backward, sample_arguments("pearson_backward", (2, 1531), np.float32), schedule
    )
    assert kernel.cubin.startswith(b"\x7fELF")
    assert ".local" not in kernel.ptx
    assert ("st.async" in kernel.ptx) == (schedule.cluster > 1 and schedule.exchange == "async")


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_100", "sm_120"])
def test_other_architectures_assemble(arch):
    arguments = sample_arguments("softmax_logits_backward", (2, 15001), BFLOAT16)
    kernel = compiled(ops.softmax_logits_backward, arguments, arch=arch)
    assert f".target {arch}" in kernel.ptx
    assert kernel.cubin.startswith(b"\x7fELF")
