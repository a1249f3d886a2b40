"""What the compiler makes of the kernels, and what a launch would hand the driver."""

import ctypes
import re
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver as cu

import credit_numba as credit
from credit_numba.dispatch.placement import Simulated
from credit_numba.gpu.compiler import compile_kernel
from credit_numba.gpu.tensor_maps import MappedParameters
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.nested import leaves
from credit_numba.matmul.variant import Tiling
from credit_numba.ops.pipelined.workload import Choice
from tests.support.compare import BFLOAT16
from tests.support.pipelined import attention_case, conv_case, mlp_case

CONVOLUTION = conv_case(2, 3, 5, 16, 24, 8), Tiling(64, 128, splits=2)


@pytest.fixture
def build(monkeypatch):
    """One of a plan's stages, compiled, and its arguments."""
    bound = []
    monkeypatch.setattr(Simulated, "bind", lambda self, *call: bound.append(call))

    def compiled(arch, case, tiling, stage):
        with credit.simulate(arch=arch):
            case.plan(Choice(tiling, tiling, 64, "tile"), "stream")
        source, _, arguments = bound[1 + stage]
        kernel = compile_kernel(source, arguments, arch)
        assert kernel.cubin.startswith(b"\x7fELF") and ".local" not in kernel.ptx
        return kernel, arguments

    return compiled


@pytest.mark.parametrize(
    ("case", "tiling", "stage"),
    [
        (mlp_case(2, dtype=BFLOAT16), Tiling(128, 256), 0),
        (*CONVOLUTION, 1),
        (mlp_case(2).having("bias1", "w_up", activation="gelu"), Tiling(64, 64), 0),
        (mlp_case(2, 136, 136).having("bias2"), Tiling(128, 64, 2, is_clustered=True), 1),
        (conv_case(1, 2, 2, dtype=BFLOAT16).having("bias2", "x"), Tiling(128, 64), 1),
    ],
)
def test_hopper_kernels_keep_their_products_asynchronous_and_their_maps_in_place(build, case, tiling, stage):
    """One call anywhere, as for a 64-bit division, makes the assembler run the products one by one."""
    kernel, _ = build("sm_90a", case, tiling, stage)
    (remarks,) = kernel.kernel.library._linkerinfo_cache.values()
    assert f"wgmma.mma_async.sync.aligned.m64n{tiling.columns}k16" in kernel.ptx
    assert "serialized" not in remarks and "cvta.param" in kernel.ptx


@pytest.mark.parametrize(
    ("case", "stage", "is_streamed"),
    [
        (mlp_case(1024), 1, True),
        (mlp_case(1024), 0, False),
        (mlp_case(1025), 1, False),
        (conv_case(1, 2, 2), 1, False),
    ],
)
def test_how_weights_pass_through_l2(build, case, stage, is_streamed):
    kernel, arguments = build("sm_90a", case, Tiling(64, 64), stage)
    maps = [each for each in leaves(arguments) if isinstance(each, np.void)]
    assert ("evict_first" in kernel.ptx) == is_streamed
    assert [each["reads_ahead"] for each in maps] == [False, case.op is credit.ops.mlp]


@pytest.mark.parametrize(
    ("arch", "case", "tiling"), [("sm_80", *CONVOLUTION), ("sm_120", attention_case(1, 2, size=48), Tiling())]
)
def test_other_gpus_use_mma_sync(build, arch, case, tiling):
    assert "mma.sync.aligned.m16n8k16" in build(arch, case, tiling, 1)[0].ptx


def test_each_map_is_passed_by_value_and_follows_its_array(build, monkeypatch):
    def encode(dtype, rank, pointer, lengths, strides, *options):
        fields = (ctypes.c_uint64 * 16)(pointer, *map(int, (*lengths, *strides)))
        return 0, SimpleNamespace(getPtr=lambda: ctypes.addressof(fields))

    monkeypatch.setattr(cu, "cuTensorMapEncodeTiled", encode)
    monkeypatch.setattr(cu, "cuTensorMapEncodeIm2col", encode)
    kernel, arguments = build("sm_90a", *CONVOLUTION, 1)
    declared = re.findall(r"^\s*\.param (\.align 64 )?.*_param_\d+", kernel.ptx, re.MULTILINE)
    parameters, values = MappedParameters(arguments), list(leaves(arguments))
    table = (ctypes.c_void_p * len(declared)).from_address(parameters.address)
    maps = [(ctypes.c_uint64 * 8).from_address(table[at]) for at, is_map in enumerate(declared) if is_map]
    images, weights = (at - 1 for at, value in enumerate(values) if isinstance(value, np.void))
    assert isinstance(values[images], Buffer)
    for pointer in (4096, 8192, 4096):
        values[images] = values[images]._replace(pointer=pointer)
        parameters.set(values)
        assert list(maps[0]) == [pointer, 12, 5, 3, 2, 48, 240, 720]
        assert list(maps[1])[:4] == [values[weights].pointer, 108, 8, 432]
    assert ctypes.c_int64.from_address(table[-1]).value == 4  # the last parameter, the stride of the sums
