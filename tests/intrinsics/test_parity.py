"""Every intrinsic has a case whose GPU result is its simulated one.

The public ones have theirs in `test_instructions`. The row compiler's are here, compared directly.
"""

import functools
import importlib
import inspect
import pkgutil

import numpy as np
import pytest
from numba import cuda
from scipy import special

import credit_numba as credit
from credit_numba import intrinsics
from credit_numba.intrinsics.arithmetic import OPERATIONS
from credit_numba.intrinsics.clock import nanoseconds
from credit_numba.intrinsics.control import ensure, trap
from credit_numba.intrinsics.definition import Intrinsic
from credit_numba.matmul.stage import with_patches
from credit_numba.matmul.variant import Tiling
from credit_numba.ops.pipelined.workload import Choice
from credit_numba.rowwise.frontend.tracer import call
from tests.intrinsics import test_instructions
from tests.matmul.support import multiplied, small_integers
from tests.sim.pairs import PAIRS, copy_groups, peer_copies, warps
from tests.support.compare import BFLOAT16
from tests.support.pipelined import conv_case, mlp_case

VALUES = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.5, 0.9, 300.7, 1e-40, 3e9, -1e19, np.inf, -np.inf, np.nan]
LEFT, RIGHT = (grid.reshape(1, -1) for grid in np.meshgrid(VALUES, VALUES))
EXACT = """add subtract multiply divide maximum minimum fmax fmin fmod less less_equal greater
    greater_equal equal not_equal negative absolute sqrt floor ceil trunc rint"""
APPROXIMATE = """exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan sinh cosh tanh arcsin arccos
    arctan arcsinh arccosh arctanh arctan2 hypot power"""
INTEGER = (
    "add subtract multiply floor_divide remainder bitwise_and bitwise_or bitwise_xor invert negative less"
)
TARGETS = [np.float16, BFLOAT16, np.float32, np.int8, np.uint8, np.int32, np.uint32, np.int64, bool]


def applied(names, dtype):
    def function(a, b):
        return tuple(getattr(np, name)(*(a, b)[: getattr(np, name).nin]) for name in names.split())

    with np.errstate(all="ignore"):
        return credit.rowwise(function)(LEFT.astype(dtype), RIGHT.astype(dtype))


def conversions(dtype):
    """Out of range and NaN too, where NumPy itself promises nothing."""

    @credit.rowwise
    def convert(a):
        return *(a.astype(target) for target in TARGETS), np.rint(a).astype(np.int8)

    return convert(LEFT.astype(dtype))


def signs_and_quotients():
    @credit.rowwise
    def function(a, divisor):
        return a / divisor, np.signbit(a), np.where(a > 0, a, np.copysign(2, a))

    return function(np.float32(VALUES), np.float32(VALUES)[:, None])


def error_function():
    return (credit.rowwise(lambda a: special.erf(a))(np.float32(VALUES)),)


def special_functions(dtype):
    @credit.rowwise
    def function(a):
        names = ("erfc", "erfcx", "erfinv", "erfcinv", "gammaln", "gamma", "ndtr", "ndtri")
        return tuple(getattr(special, name)(a) for name in names)

    return function(np.array([0.01, 0.3, 0.5, 0.7, 3.5, -0.5, -1.25, 0, np.inf, np.nan], dtype))


def exponents_and_bits(dtype):
    @credit.rowwise
    def function(a, steps):
        return *np.frexp(a), np.ldexp(a, steps), np.bitwise_count(steps)

    return function(np.array(VALUES, dtype), np.array([-(2**40), -140, -3, 0, 7, 200, 2**40])[:, None])


def quick_functions():
    """Half-precision rows get them. The logarithm's error is absolute, so its argument stays away from 1."""

    @credit.rowwise
    def of_half(half):
        return tuple(call(f"quick_{name}", half).astype(np.float32) for name in ("exp", "exp2", "expit"))

    logarithm = credit.rowwise(lambda a: call("quick_log2", a / 16))
    # exp(-95) and exp2(-130) are subnormal.
    return *of_half(np.array([*VALUES, -95, -130], BFLOAT16)), logarithm(np.float32([*VALUES, 1e30, 1e-30]))


def cheaper_forms(dtype):
    @credit.rowwise
    def function(a):
        return np.log(a).max(), np.log(abs(a) + 1).max(), np.exp(a).min(), a.min(), np.argmax(a)

    return function(np.array([[each] * 64 for each in VALUES], dtype), schedule=credit.Schedule(1, 32))


def shifts():
    function = credit.rowwise(lambda a, distance: (a << distance, a >> distance))
    return function(np.array([0, 1, -1, 2**40, -(2**62)]), np.array([0, 1, 33, 63, 64, -1])[:, None])


def order_and_random_bits():
    @credit.rowwise
    def function(a, seed):
        words = credit.default_rng(seed).integers(0, 1000, len(a))
        return np.median(a), np.sort(a), np.bincount(words % 4, minlength=4), np.digitize(a, [-1, 0, 5])

    return function(np.random.default_rng(0).standard_normal((1, 2100), np.float32), 7)


def the_largest_few():
    return (credit.ops.topk(np.random.default_rng(0).standard_normal((1, 64), np.float32), 4).indices,)


def column_sums():
    x = np.random.default_rng(0).integers(-9, 9, (3, 128)).astype(np.float32)
    gradient = credit.grad(credit.rowwise(lambda x, weight: (x * weight).sum()), ("weight",))
    return gradient(x, x[0], schedule=credit.Schedule(cluster=1, threads=32, keep="shared"))


def a_clustered_reduction():
    x = np.random.default_rng(0).integers(-9, 9, (2, 601)).astype(np.float32)
    function = credit.rowwise(lambda x: (x - (x * x).sum(), x.argmax()))
    return function(x, schedule=credit.Schedule(cluster=2))


def staged_rows():
    x = np.arange(37 * 5, dtype=np.float32).reshape(37, 5) % 11
    schedule = credit.Schedule(threads=32, keep="shared", rows_per_block=16)
    return (credit.rowwise(lambda x: x - x.max())(x, schedule=schedule),)


def leading_axes_that_do_not_merge():
    x = (np.arange(3 * 5 * 8, dtype=np.float32).reshape(3, 5, 8) % 11)[:, :4]
    return (credit.rowwise(lambda x: x - x.max())(x),)


def a_clock_that_moves():
    @credit.jit
    def time_a_sleep(out):
        start = nanoseconds()
        cuda.nanosleep(100_000)
        out[0] = nanoseconds() > start

    time_a_sleep[1, 1](out := np.zeros(1))
    return (out,)


def a_sum_of_flags():
    @credit.jit
    def count(out):
        out[cuda.threadIdx.x] = credit.warp.sum(cuda.threadIdx.x > 4)

    count[1, 32](out := np.zeros(32))
    return (out,)


def a_matrix_product(portable):
    """Sums of small integers are exact in any order."""
    a, w = small_integers(50, 56, 40, np.float16)
    return (multiplied(a, w, Tiling(64, 64), "relu", portable=portable),)


def a_strip_of_columns():
    """It is kept by a cluster, which prefetches the next strip."""
    x = np.arange(24 * 64, dtype=np.float32).reshape(24, 64) % 7
    schedule = credit.Schedule(2, 32, "registers", strip=32)
    return (credit.rowwise(lambda x: x - x.sum())(x, axis=0, schedule=schedule),)


def a_residual():
    case, tiling = mlp_case(3).having("x", activation="relu"), Tiling(64, 64)
    whole = [np.sign(each) for each in case.arrays]
    return (case._replace(arrays=whole).run(Choice(tiling, tiling, 64, "stream")),)


def overlapped_convolutions():
    case, tiling = conv_case(1, 2, 3), Tiling(64, 64)
    return (
        case._replace(arrays=[np.sign(each) for each in case.arrays]).run(Choice(tiling, tiling, 64, "row")),
    )


def convolutions_of_patches():
    case = conv_case(1, 2, 3)
    tiling = with_patches(Tiling(64, 64), case.problem.workload.first)
    signs = case._replace(arrays=[np.sign(each) for each in case.arrays])
    return (signs.run(Choice(tiling, tiling, 64, "stream")),)


# Each with the relative difference allowed between libdevice and NumPy.
CASES = {
    "exact float32": (lambda: applied(EXACT, np.float32), 0),
    "exact float64": (lambda: applied(EXACT, np.float64), 0),
    "approximate float32": (lambda: applied(APPROXIMATE, np.float32), 1e-6),
    "approximate float64": (lambda: applied(APPROXIMATE, np.float64), 2e-15),
    "integers": (lambda: applied(INTEGER, np.int32), 0),
    "from float32": (lambda: conversions(np.float32), 0),
    "from float64": (lambda: conversions(np.float64), 0),
    "signs and quotients": (signs_and_quotients, 0),
    "erf": (error_function, 1e-6),
    "special float32": (lambda: special_functions(np.float32), 3e-6),
    "special float64": (lambda: special_functions(np.float64), 1e-14),
    "exponents float32": (lambda: exponents_and_bits(np.float32), 0),
    "exponents float64": (lambda: exponents_and_bits(np.float64), 0),
    "quick": (quick_functions, 1e-6),
    "cheaper float32": (lambda: cheaper_forms(np.float32), 1e-6),
    "cheaper bfloat16": (lambda: cheaper_forms(BFLOAT16), 2e-6),
    "shifts": (shifts, 0),
    "fallback": (lambda: (credit.ops.rms_norm(np.float32([[3, 4], [3e19, 4e19]])),), 1e-6),
    "order and random bits": (order_and_random_bits, 0),
    "top-k": (the_largest_few, 0),
    "column sums": (column_sums, 0),
    "strips": (a_strip_of_columns, 0),
    "staged rows": (staged_rows, 0),
    "leading axes": (leading_axes_that_do_not_merge, 0),
    "clock": (a_clock_that_moves, 0),
    "flags": (a_sum_of_flags, 0),
    "reduction": (a_clustered_reduction, 0),
}
# `tests/matmul` assembles these kernels, each for the architectures that have its instructions.
TENSOR_CORE_CASES = {
    "wgmma": (lambda: a_matrix_product(portable=False), 0),
    "unpacking": (a_residual, 0),
    "im2col": (overlapped_convolutions, 0),
    "wgmma from registers": (convolutions_of_patches, 0),
    "mma.sync": (lambda: a_matrix_product(portable=True), 0),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES | TENSOR_CORE_CASES)
def test_the_gpu_gives_the_simulated_result(name):
    case, rtol = (CASES | TENSOR_CORE_CASES)[name]
    with credit.simulate():
        simulated = case()
    for position, (real, expected) in enumerate(zip(case(), simulated, strict=True)):
        if rtol:
            np.testing.assert_allclose(real, expected, rtol, 1e-44, err_msg=f"result {position}")
        else:
            wide = np.float32 if real.dtype == BFLOAT16 else real.dtype
            np.testing.assert_array_equal(real.astype(wide), expected.astype(wide), f"result {position}")


def instruction_cases():
    for name, test in inspect.getmembers(test_instructions, inspect.isfunction):
        if name.startswith("test_"):
            (mark,) = getattr(test, "pytestmark", [None])
            for values in mark.args[1] if mark else [()]:
                yield test, values if isinstance(values, tuple) else (values,)


def noting(intrinsic, called):
    meaning = intrinsic.meaning
    return functools.wraps(meaning)(lambda *a, **k: (called.add(intrinsic), meaning(*a, **k))[1])


def test_every_intrinsic_has_a_case_and_every_case_assembles(monkeypatch, request):
    defined = set(OPERATIONS.values())
    for module in pkgutil.iter_modules(intrinsics.__path__):
        members = vars(importlib.import_module(f"{intrinsics.__name__}.{module.name}")).values()
        defined |= {member for member in members if isinstance(member, Intrinsic)}
    called, original = set(), Intrinsic.__call__
    monkeypatch.setattr(
        Intrinsic, "__call__", lambda self, *a, **k: (called.add(self), original(self, *a, **k))[1]
    )
    for each in defined:  # a translated kernel calls these directly
        monkeypatch.setattr(each, "meaning", noting(each, called))
    with credit.simulate():
        for test, values in instruction_cases():
            test(*values)
        for case, _ in TENSOR_CORE_CASES.values():
            case()
        for pair in PAIRS.values():  # these run on a GPU, and are assembled, in their own tests
            if pair.kernel.__module__ in (copy_groups.__name__, peer_copies.__name__, warps.__name__):
                pair.run(broken=False)
        request.getfixturevalue("assembled_once")
        for case, _ in CASES.values():
            case()
    assert len(defined) > 90
    assert defined - called == {trap, ensure}  # these end a launch, and test_trap.py has their cases
