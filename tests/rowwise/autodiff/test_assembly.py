"""The training kernels compile, for old and new GPUs. None of it needs one."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.rowwise.runtime.op_impl import impl
from tests.support.autograd import upstream_for
from tests.support.compare import BFLOAT16
from tests.support.training_ops import check_training_op, sample, variables


def compiled(name, width, dtype, schedule=None, arch="sm_90", **options):
    op, arguments = getattr(ops, name), sample(name, (2, width), dtype) | options
    gradient = credit.grad(op, variables(name, arguments))
    flat, _ = impl(gradient).bind((), arguments | {"upstream": upstream_for(op, arguments)})
    function, taken = impl(gradient).main(flat, schedule)
    kernel = function.compile(taken, schedule, arch)
    assert kernel.cubin.startswith(b"\x7fELF")
    return kernel.ptx


@pytest.mark.parametrize(
    ("name", "width", "schedule"),
    [
        ("cross_entropy", 50257, credit.Schedule(cluster=4, keep="shared")),
        ("jsd", 4096, credit.Schedule(cluster=1, keep="shared")),
        ("layer_norm", 8192, credit.Schedule(cluster=2, threads=1024, keep="shared")),
        ("rms_norm", 1001, credit.Schedule(cluster=1, threads=256, keep="registers")),
        ("group_norm", 4096, credit.Schedule(cluster=2, keep="shared")),
    ],
)
def test_float32_kernels_have_no_doubles_or_local_memory(name, width, schedule):
    ptx = compiled(name, width, np.float32, schedule)
    assert ".local" not in ptx
    # Every kernel declares the float64 with which group_norm finds a vector's channel.
    doubles = [line for line in ptx.splitlines() if ".f64" in line and not line.lstrip().startswith(".param")]
    assert name == "group_norm" or not doubles


@pytest.mark.parametrize(
    ("arch", "name"), [("sm_75", "rms_norm"), ("sm_80", "cross_entropy"), ("sm_120", "rms_norm")]
)
def test_other_architectures(arch, name):
    assert f".target {arch}" in compiled(name, 1024, BFLOAT16, arch=arch)


@pytest.mark.parametrize(("arch", "has_instruction"), [("sm_80", False), ("sm_89", True)])
def test_float8_uses_the_instruction_where_there_is_one(arch, has_instruction):
    ptx = ops.quantize_rows.ptx(np.ones((2, 64), np.float32), "float8_e4m3fn", arch=arch)
    assert ("e4m3x2" in ptx) == has_instruction


def test_every_launch_of_a_mean_loss_assembles(assembled_once):
    with credit.simulate():
        check_training_op("cross_entropy", sample("cross_entropy", (2, 16)))
