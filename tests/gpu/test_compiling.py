"""Compiling for any GPU, from any folder, and what the compiler refuses."""

import runpy

import numpy as np
import pytest
from numba import cuda, float32
from numba.cuda.cudadrv import nvrtc

import credit_numba as credit
from credit_numba.gpu.compiler import compile_kernel
from credit_numba.kernel.limits import Limits

X = np.zeros(4, np.float32)


def clear(x):
    x[0] = 0


def compiled(kernel, arch="sm_90a"):
    return compile_kernel(kernel._source, kernel._take((X,))[0], arch)


@pytest.mark.parametrize("capability", [(8, 7), (10, 3), (11, 0), (12, 1)])
def test_other_gpus(capability):
    if capability not in nvrtc.get_supported_ccs():
        pytest.skip("the toolkit is too old")
    arch, kernel = "sm_{}{}".format(*capability), credit.jit(clear)
    assert f".target {arch}\n" in kernel.ptx(X, arch=arch)
    assert compiled(kernel, arch).cubin.startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("capability", "target"),
    [((9, 0), "sm_90a"), ((10, 0), "sm_100"), ((10, 9), "sm_100"), ((12, 0), "sm_120")],
)
def test_a_gpu_gets_the_nearest_target_of_its_major_version(monkeypatch, capability, target):
    monkeypatch.setattr(nvrtc, "get_supported_ccs", lambda: ((8, 0), (9, 0), (10, 0), (12, 0)))
    assert f".target {target}\n" in compiled(credit.jit(clear), Limits(capability, 1, 1).target).ptx


def test_a_major_version_that_the_toolkit_lacks():
    with pytest.raises(credit.CreditError, match="toolkit cannot compile for sm_990"):
        compiled(credit.jit(clear), Limits((99, 0), 1, 1).target)


@pytest.mark.parametrize("folder", ['a"b', "a\\", "a\nb", "数据 é", "a\udcffb", "$0 {%r1};*"])
def test_a_folders_name_stays_text(tmp_path, folder):
    (path := tmp_path / folder / f"{folder}.py").parent.mkdir()
    path.write_text("def double(x):\n    x[0] *= 2\n")
    kernel = compiled(credit.jit(runpy.run_path(str(path))["double"]))
    assert ".file" in kernel.ptx and kernel.cubin.startswith(b"\x7fELF")


def with_local_array(shape):
    @credit.jit
    def kernel(x):
        scratch = cuda.local.array(shape, float32)
        scratch[int(x[0])] = 1
        x[1] = scratch[int(x[2])]

    return kernel


def test_a_local_array_over_the_limit(backend):
    kernel = with_local_array(10**9)
    for call in (kernel[1, 1], kernel.ptx):
        with pytest.raises(credit.CreditError, match="over a thread's limit of 524,288"):
            call(X.copy())


@pytest.mark.parametrize(
    ("shape", "message"), [(2**17, "over the simulator's limit of 536,870,912"), ((1,) * 65, "32 or fewer")]
)
def test_local_arrays_that_the_simulator_cannot_hold(shape, message):
    @credit.jit(cluster=2)
    def kernel(x):
        x[0] = cuda.local.array(shape, float32).size

    with credit.simulate(), pytest.raises(credit.CreditError, match=message):
        kernel[2, 1024](X.copy())


def test_a_tuple_nested_too_deep(backend):
    nested = 1
    for _ in range(3000):
        nested = (nested,)
    with pytest.raises(credit.CreditError, match="x has tuples nested over 32 deep"):
        credit.jit(clear)[1, 1](nested)
