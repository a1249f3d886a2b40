"""The norms' backward passes that are swept, and the schedules that are tried at each."""

from bench.ops.jobs import OPS, Job
from credit_numba import Schedule, grad, ops
from credit_numba.intrinsics.convert import BFLOAT16
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.rowwise.op import Op
from credit_numba.rowwise.runtime.op_impl import impl
from credit_numba.rowwise.runtime.plan import Plan, target_of

FIT = [
    *(Job(op, shape) for op in ("rms_norm", "layer_norm") for shape in ((32768, 4096), (4096, 65536))),
    *(Job("rms_norm", shape) for shape in ((262144, 128), (16384, 2048), (16384, 5120), (256, 262144))),
    *(
        Job("layer_norm", shape)
        for shape in ((8192, 768), (32768, 1024), (8192, 8192), (4096, 16384), (512, 4096))
    ),
]
HELD_OUT = [
    *(Job("rms_norm", shape) for shape in ((524288, 64), (8192, 3072), (4096, 7168), (2048, 32768))),
    *(Job("layer_norm", shape) for shape in ((65536, 384), (16384, 1600), (2048, 12288), (1024, 131072))),
]
# The best ranked, and then every few of the rest, so that the fit also sees what it has written off.
_BEST, _OTHERS, _EVERY = 16, 8, 3


def backward_of(job: Job) -> Op:
    return grad(getattr(ops, job.op), OPS[job.op].inputs[:-1])


def blanks_of(job: Job) -> list[Buffer]:
    return [blank(job.shape_of(name), BFLOAT16) for name in OPS[job.op].inputs]


def plan_of(job: Job, wanted: Schedule | None = None) -> Plan:
    *given, upstream = blanks_of(job)
    backward = backward_of(job)
    function, taken = impl(backward).main(
        impl(backward).bind(tuple(given), {"upstream": upstream})[0], wanted
    )
    return function.new_plan(taken, wanted or Schedule(), target_of(None))


def rivals(job: Job) -> list[Schedule]:
    ranked = [variant.schedule() for variant in plan_of(job).ranking().legal if variant.exchange == "async"]
    return ranked[:_BEST] + ranked[_BEST::_EVERY][:_OTHERS]
