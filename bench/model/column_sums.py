"""The norms' backward passes that `bench sums` sweeps."""

from bench.harness.results import Results, variant_of
from bench.harness.schedules import parsed
from bench.ops.jobs import OPS, Job, blanks_of
from credit_numba import Schedule, grad, ops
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


def backward_of(job: Job) -> Op:
    return grad(getattr(ops, job.op), OPS[job.op].inputs[:-1])


def plan_of(job: Job) -> Plan:
    (*given, upstream), backward = blanks_of(job), impl(backward_of(job))
    function, taken = backward.main(backward.bind(tuple(given), {"upstream": upstream})[0], None)
    return function.new_plan(taken, Schedule(), target_of(None))


def seconds_at(results: Results, job: Job) -> dict[Schedule, float]:
    timed = [each for each in results.points.get(job.name, {}).values() if each.is_timed]
    return {parsed(variant_of(each.contender)): each["ms"] / 1e3 for each in timed}
