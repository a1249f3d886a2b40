"""A soft limit holds a kernel to its registers, unless the kernel would spill."""

import re

import numpy as np
import pytest

from credit_numba import Schedule, ops
from credit_numba.gpu.compiler import Compiled, compilation_key
from credit_numba.kernel.backend import SOFT_REGISTER_LIMIT, Source
from credit_numba.rowwise.function import row_function
from credit_numba.rowwise.runtime.plan import target_of

REGISTER_COUNT = re.compile(rb"(?s)\x04\x2f\x08\x00....(....)")  # the cubin's EIATTR_REGCOUNT


def registers(schedule, width=8192, **options):
    function = row_function(ops.softmax)
    arguments = function.take((np.empty((4, width), np.float32),), {})
    plan = function.new_plan(arguments, schedule, target_of(None))
    assert plan.source.options[SOFT_REGISTER_LIMIT]
    source = Source(plan.source.function, plan.source.options | options)
    cubin = Compiled(source, *compilation_key(plan.kernel_arguments(), "sm_90")).cubin
    return max(int.from_bytes(each, "little") for each in REGISTER_COUNT.findall(cubin))


def test_it_holds():
    schedule = Schedule(1, 128, "reread")
    assert registers(schedule, soft_register_limit=40) <= 40 < registers(schedule, soft_register_limit=None)


def test_it_gives_way_to_spills():
    for _ in range(2):  # the linker may have cached the first
        # Its part of the row alone takes 64.
        assert registers(Schedule(1, 128, "registers"), soft_register_limit=40) > 64


@pytest.mark.parametrize(("threads", "width", "most"), [(544, 34816, 96), (416, 39936, 128)])
def test_it_leaves_room_for_a_block_whose_warps_do_not_divide_among_the_schedulers(threads, width, most):
    assert registers(Schedule(1, threads, "registers"), width) <= most


@pytest.mark.gpu
def test_such_a_block_launches():
    x = np.zeros((4, 34816), np.float32)
    np.testing.assert_allclose(ops.softmax(x, schedule=Schedule(1, 544, "registers")), 1 / 34816, 1e-6)
