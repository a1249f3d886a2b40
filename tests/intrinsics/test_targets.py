"""Each instruction assembles for every target that has it. Others refuse it, as they do its misuse."""

import functools

import numpy as np
import pytest
from numba import cuda, float32, int32, uint32, uint64
from numba.core import errors
from numba.cuda.core.errors import TypingError

import credit_numba as credit
from credit_numba import block, grid, mbarrier, memory, warp
from credit_numba.gpu.compiler import compile_kernel
from credit_numba.kernel.limits import ARCHITECTURES
from tests.sim.pairs.harness import aligned

X = aligned(np.zeros(8, np.float32))
TYPING_ERRORS = (TypingError, errors.TypingError)
OPERATIONS = {"add": np.add, "min": np.minimum, "max": np.maximum}
OPERATIONS |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def calling(function):
    helper = credit.jit(device=True)(function)

    @credit.jit
    def kernel(x):
        helper(x, cuda.shared.array(8, float32, alignment=16), cuda.shared.array(1, uint64))

    return kernel


def barriers(x, tile, full):
    block.arrive(1, 64)
    block.sync(int(x[0]), 32)


def copies(x, tile, full):
    memory.copy_async(tile, 0, x, 0)
    memory.copy_async(tile, 4, x, 4, 8, int(x[0]))
    memory.copy_commit()
    memory.copy_wait(1)


def reductions(x, tile, full):
    x[0] = (
        warp.redux(int32(x[0]), "min") + warp.redux(uint32(x[1]), "max", 3) + warp.redux(int32(x[2]), "xor")
    )


def peers(x, tile, full):
    mbarrier.arrive_expect_peer(full, 0, 32, 0)
    memory.bulk_multicast(tile, x, full, 0, 1)
    memory.bulk_copy_peer(tile[:4], tile[4:], full, 0, 1)


def dependents(x, tile, full):
    grid.launch_dependents()
    grid.wait()


INSTRUCTIONS = {
    barriers: (75, ["barrier.arrive 1, ", "barrier.sync %r"]),
    copies: (80, ["cp.async.cg.shared.global", "], 8, %r", "commit_group", "cp.async.wait_group 1;"]),
    reductions: (80, ["redux.sync.min.s32", "redux.sync.max.u32", "redux.sync.xor.b32"]),
    peers: (90, ["expect_tx.release.cluster", "multicast::cluster", "shared::cluster.shared::cta"]),
    dependents: (90, ["griddepcontrol.launch_dependents", "griddepcontrol.wait"]),
}


@functools.cache
def kernel_for(first):
    """One for all that this target has, since compiling takes the time."""
    later = [credit.jit(device=True)(each) for each, (arch, _) in INSTRUCTIONS.items() if arch <= first]
    a, b, c, d, e = (later * 5)[:5]

    def everything(x, tile, full):
        a(x, tile, full), b(x, tile, full), c(x, tile, full), d(x, tile, full), e(x, tile, full)

    return calling(everything)


@pytest.mark.parametrize("arch", [*ARCHITECTURES, "sm_90a"])
def test_every_target_that_has_them_assembles_them(arch):
    number = int(arch[3:].removesuffix("a"))
    kernel = kernel_for(max(first for first, _ in INSTRUCTIONS.values() if first <= number))
    compiled = compile_kernel(kernel._source, kernel._take((X,))[0], arch)
    assert compiled.cubin.startswith(b"\x7fELF")
    for first, texts in INSTRUCTIONS.values():
        assert all((text in compiled.ptx) == (first <= number) for text in texts)


@pytest.mark.parametrize("function", [copies, reductions, peers, dependents])
def test_earlier_targets_refuse_them(function):
    first, kernel = INSTRUCTIONS[function][0], calling(function)
    arch = {80: "sm_75", 90: "sm_89"}[first]
    with pytest.raises(credit.CreditError, match=f"kernel uses .* sm_{first} or later, .* for {arch}"):
        kernel.ptx(X, arch=arch)
    with credit.simulate(arch=arch), pytest.raises(credit.CreditError, match=f"sm_{first} or later"):
        kernel[1, 1](X)


@credit.jit
def reduce_six_ways(values, mask, out):
    t = cuda.threadIdx.x
    if mask >> t & 1:
        out[0, t], out[1, t] = warp.redux(values[t], "add", mask), warp.redux(values[t], "min", mask)
        out[2, t], out[3, t] = warp.redux(values[t], "max", mask), warp.redux(values[t], "and", mask)
        out[4, t], out[5, t] = warp.redux(values[t], "or", mask), warp.redux(values[t], "xor", mask)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_redux_matches_numpy(backend, dtype):
    values = np.random.default_rng(0).integers(2**32, size=32).astype(dtype)
    for mask, threads in ((2**32 - 1, 32), (0x8000_0F01, 32), (2**32 - 1, 5)):
        reduce_six_ways[1, threads](values, mask, out := np.zeros((6, 32), np.int64))
        lanes = [lane for lane in range(threads) if mask >> lane & 1]
        for row, operation in zip(out, OPERATIONS.values(), strict=True):
            assert set(row[lanes]) == {operation.reduce(values[lanes], dtype=dtype)}


MISUSES = {
    "barrier is 0; use 1 to 15": lambda x, tile, full: block.sync(0, 32),
    "threads is 48; .* multiple of 32": lambda x, tile, full: block.arrive(1, 48),
    "value is int64, and redux takes": lambda x, tile, full: warp.redux(len(x), "add"),
    "operation must be one of": lambda x, tile, full: warp.redux(int32(1), "sum"),
    "nbytes must be the constant 4, 8 or 16": lambda x, tile, full: memory.copy_async(tile, 0, x, 0, 12),
    "a copy cannot convert": lambda x, tile, full: memory.copy_async(full, 0, x, 0, 8),
    "pending must be a constant integer": lambda x, tile, full: memory.copy_wait(-1),
    "mask is 0b0": lambda x, tile, full: memory.bulk_multicast(tile, x, full, 0, 0),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_refused_on_both_backends(message):
    kernel = calling(MISUSES[message])
    with pytest.raises(TYPING_ERRORS, match=message):
        kernel.ptx(X)
    with credit.simulate(), pytest.raises((*TYPING_ERRORS, credit.CreditError), match=message):
        kernel[1, 32](X)


RUN_TIME_MISUSES = {
    "threads is 64, over the 32": lambda x, tile, full: block.sync(1, 64),
    "barrier is 16": lambda x, tile, full: block.sync(2 * len(x), 32),
    "mask is 0b10; .* from 0 to 0": lambda x, tile, full: memory.bulk_multicast(tile, x, full, 0, 2),
    "rank is this block's own": lambda x, tile, full: memory.bulk_copy_peer(tile, tile, full, 0, 0),
    "source_bytes is 20": lambda x, tile, full: memory.copy_async(tile, 0, x, 0, 16, 20),
    "from global to shared": lambda x, tile, full: memory.copy_async(x, 0, tile, 0),
    "index -4:0 is out of bounds": lambda x, tile, full: memory.copy_async(tile, 0, x, -4),
}


@pytest.mark.parametrize("message", RUN_TIME_MISUSES)
def test_the_simulator_refuses_what_is_undefined(message):
    with credit.simulate(), pytest.raises(credit.CreditError, match=message):
        calling(RUN_TIME_MISUSES[message])[1, 1](X)
