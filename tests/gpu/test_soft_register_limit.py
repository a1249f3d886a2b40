"""A soft limit holds a kernel to its registers, unless the kernel would spill."""

import re

import numpy as np

from credit_numba import Schedule, ops
from credit_numba.gpu.compiler import Compiled, compilation_key
from credit_numba.kernel.backend import SOFT_REGISTER_LIMIT, Source
from credit_numba.rowwise.function import row_function
from credit_numba.rowwise.runtime.plan import target_of

REGISTER_COUNT = re.compile(rb"(?s)\x04\x2f\x08\x00....(....)")  # the cubin's EIATTR_REGCOUNT


def registers(schedule, limit):
    function = row_function(ops.softmax)
    plan = function.new_plan(function.take((np.empty((4, 8192), np.float32),), {}), schedule, target_of(None))
    assert plan.source.options[SOFT_REGISTER_LIMIT]
    source = Source(plan.source.function, plan.source.options | {SOFT_REGISTER_LIMIT: limit})
    cubin = Compiled(source, *compilation_key(plan.kernel_arguments(), "sm_90")).cubin
    return max(int.from_bytes(each, "little") for each in REGISTER_COUNT.findall(cubin))


def test_it_holds():
    schedule = Schedule(1, 128, "reread")
    assert registers(schedule, 40) <= 40 < registers(schedule, None)


def test_it_gives_way_to_spills():
    assert registers(Schedule(1, 128, "registers"), 40) > 64  # for its part of the row alone
