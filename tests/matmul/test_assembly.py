"""What the compiler makes of the kernels, and what a launch would hand the driver."""

import ctypes
import re
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver as cu
from numba import cuda

import credit_numba as credit
from credit_numba.dispatch.placement import Simulated, select_backend
from credit_numba.gpu.compiler import compile_kernel
from credit_numba.gpu.tensor_maps import MappedParameters
from credit_numba.kernel.backend import leaves
from credit_numba.matmul.launch import Matmul
from credit_numba.matmul.variant import Hooks, Tiling
from tests.matmul.support import buffers
from tests.matmul.test_hooks import post, wait_for_row
from tests.support.compare import BFLOAT16

STAGE = Hooks(before_reading_a=wait_for_row, after_writing=post, k_tiles_per_wait=3)


@pytest.fixture
def build(monkeypatch):
    """The compiled kernel, its arguments, and the assembler's remarks."""
    bound = []
    monkeypatch.setattr(Simulated, "bind", lambda self, *call: bound.append(call))

    def compiled(arch, tiling, dtype=BFLOAT16, activation=None, hooks=None):
        matrices = buffers(*(np.zeros(shape, dtype) for shape in ((24, 128), (16, 128), (24, 16))))
        context = buffers(np.zeros(1, np.uint32))
        with credit.simulate(arch=arch) as device:
            Matmul(select_backend({}), *matrices, tiling, activation, hooks=hooks, context=context)
        source, launch, arguments = bound[-1]
        launch.check(device.limits)
        kernel = compile_kernel(source, arguments, arch)
        assert kernel.cubin.startswith(b"\x7fELF")
        (remarks,) = kernel.kernel.library._linkerinfo_cache.values()
        return kernel, arguments, remarks

    return compiled


@pytest.mark.parametrize(
    "case",
    [
        (Tiling(128, 256), BFLOAT16, "gelu", STAGE),
        (Tiling(128, 128, splits=2, stages=6), np.float16, "relu"),
        (Tiling(64, 128),),
    ],
    ids=["128x256", "128x128", "64x128"],
)
def test_hopper_kernels_keep_their_products_asynchronous_and_their_maps_in_place(build, case):
    kernel, _, remarks = build("sm_90a", *case)
    assert f"wgmma.mma_async.sync.aligned.m64n{case[0].columns}k16" in kernel.ptx
    assert "serialized" not in remarks
    assert "cvta.param" in kernel.ptx and ".local" not in kernel.ptx


def test_a_hook_that_divides_in_64_bits_makes_the_products_serial(build):
    @credit.jit(device=True)
    def tile(context):
        return cuda.blockIdx.x // len(context[0]), 0, 0

    assert "serialized" in build("sm_90a", Tiling(64, 64), hooks=Hooks(tile=tile))[2]


@pytest.mark.parametrize(
    ("arch", "case"),
    [
        ("sm_80", (Tiling(64, 128), BFLOAT16, "gelu")),
        ("sm_120", (Tiling(64, 64, 2), np.float16, None, STAGE)),
    ],
)
def test_other_gpus_use_mma_sync(build, arch, case):
    kernel, _, _ = build(arch, *case)
    assert "mma.sync.aligned.m16n8k16" in kernel.ptx and ".local" not in kernel.ptx


def test_each_map_is_passed_by_value_and_follows_its_array(build, monkeypatch):
    def encode(dtype, rank, pointer, lengths, strides, box, *options):
        fields = (ctypes.c_uint64 * 16)(pointer, *map(int, (*lengths, *strides, *box)))
        return 0, SimpleNamespace(getPtr=lambda: ctypes.addressof(fields))

    monkeypatch.setattr(cu, "cuTensorMapEncodeTiled", encode)
    kernel, arguments, _ = build("sm_90a", Tiling(64, 128))
    declared = re.findall(r"^\s*\.param (\.align 64 )?.*_param_\d+", kernel.ptx, re.MULTILINE)
    parameters, values = MappedParameters(arguments), list(leaves(arguments))
    table = (ctypes.c_void_p * len(declared)).from_address(parameters.address)
    maps = [(ctypes.c_uint64 * 6).from_address(table[at]) for at, is_map in enumerate(declared) if is_map]
    for pointer in (4096, 8192):
        values[4] = values[4]._replace(pointer=pointer)
        parameters.set(values)
        assert list(map(list, maps)) == [
            [pointer, 64, 24, 256, 32, 64],
            [values[6].pointer, 64, 16, 256, 32, 128],
        ]
    assert ctypes.c_int64.from_address(table[-1]).value == 4  # the last parameter, the context's stride
