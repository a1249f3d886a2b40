"""The methods of Numba's dispatcher."""

import io
import pickle

import numpy as np
import pytest
from numba import cuda, float32, float64, int64, void

import credit_numba as credit
from credit_numba.errors import ArgumentError, ArgumentTypeError, DeviceError
from tests.support import fake_driver

SINGLE, DOUBLE = (float32[::1], int64), (float64[::1], int64)


def scale(x, factor):
    x[cuda.grid(1)] *= factor


def test_a_simulated_launch_adds_its_signature():
    kernel = credit.jit(scale)
    assert (kernel.signatures, kernel.inspect_asm()) == ([], {})
    with credit.simulate(arch="sm_80"):
        for x in np.ones(2, np.float32), np.ones(2), np.ones(3, np.float32):
            kernel[1, 2](x, 3)
        assert kernel.signatures == list(kernel.overloads) == [SINGLE, DOUBLE]
        ptx = kernel.inspect_asm()
        assert ".target sm_80" in ptx[SINGLE]
        assert ["ld.global.f64" in each or "ld.global.b64" in each for each in ptx.values()] == [False, True]
        assert kernel.inspect_asm(void(*DOUBLE)) == kernel.inspect_asm("(float64[::1], int64)") == ptx[DOUBLE]
        assert "fmul double" in kernel.inspect_llvm(DOUBLE)
        kernel.inspect_types(file := io.StringIO())
        assert "x = arg(0, name=x)  :: array(float32, 1d, C)" in file.getvalue()
        with pytest.raises(DeviceError, match="the number of registers comes from a GPU's driver"):
            kernel.get_regs_per_thread()
        with pytest.raises(ArgumentError, match="launch or compile the kernel with it first"):
            kernel.inspect_asm((float32[:], int64))


def test_compile_adds_a_signature_unless_they_are_declared():
    kernel, declared = credit.jit(scale), credit.jit(void(*DOUBLE))(scale)
    assert kernel.compile(void(*SINGLE)).argument_types == SINGLE
    assert (kernel.signatures, declared.signatures) == ([SINGLE], [DOUBLE])
    with pytest.raises(ArgumentError, match="declare it"):
        declared.compile(SINGLE)


def test_a_specialized_kernel_takes_only_its_types():
    kernel, x = credit.jit(cluster=2)(scale), np.ones(2, np.float32)
    special = kernel.specialize(x, 3)
    assert special is kernel.specialize(x[:1], 4)
    assert (kernel.specialized, kernel.signatures) == (False, [])
    for each in special, pickle.loads(pickle.dumps(special)):
        assert (each.specialized, each.signatures) == (True, [SINGLE])
        with credit.simulate():
            each[2, 1](x, np.int8(3))
            with pytest.raises(ArgumentTypeError, match="fit none of the kernel's signatures"):
                each[2, 1](np.ones(2), 3)
            with pytest.raises(ArgumentError, match="does not divide"):
                each[1, 1](x, 3)
        with pytest.raises(credit.CreditError, match="already specialized"):
            each.specialize(x, 3)
    assert x.tolist() == [9, 9]


def test_the_drivers_figures():
    kernel = credit.jit(scale)
    with fake_driver.installed(compiles=True) as fake:
        fake.function_attributes |= {"SHARED_SIZE_BYTES": 8, "LOCAL_SIZE_BYTES": 16, "CONST_SIZE_BYTES": 24}
        kernel[1, 4](x := fake.array((4,)), 3)
        assert kernel.get_regs_per_thread() == {SINGLE: 32}
        assert kernel.get_shared_mem_per_block(void(*SINGLE)) == 8
        assert kernel.get_local_mem_per_thread(SINGLE) == 16
        assert kernel.get_const_mem_size(SINGLE) == 24
        assert len(fake.loads) == 2  # the kernel once, and the empty one that measures clusters
        assert kernel.specialize(x, 3).get_max_threads_per_block() == 1024
        assert kernel.overloads[SINGLE].max_cooperative_grid_blocks((16, 16)) == 4 * 132
        assert ".target sm_90a" in kernel.inspect_asm(SINGLE)


def staged(x):
    tile = cuda.shared.array(96, float32)
    tile[cuda.threadIdx.x] = x[cuda.threadIdx.x]
    cuda.syncthreads()
    x[cuda.threadIdx.x] = tile[95 - cuda.threadIdx.x]


@pytest.mark.gpu
def test_a_gpus_figures_are_those_that_numba_gives():
    x = cuda.to_device(np.arange(96, dtype=np.float32))
    ours, numbas = (jit(staged).specialize(x) for jit in (credit.jit, cuda.jit))
    assert ours.get_shared_mem_per_block() == 384
    for name in ("shared_mem_per_block", "local_mem_per_thread", "const_mem_size", "max_threads_per_block"):
        assert getattr(ours, f"get_{name}")() == getattr(numbas, f"get_{name}")()
    assert 4 <= ours.get_regs_per_thread() <= 2 * numbas.get_regs_per_thread()
