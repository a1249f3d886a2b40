"""What makes each suite tiny, and stands in for its own GPU-only parts: a function that gives its patches."""

import contextlib
from unittest import mock

import torch

from bench.harness.timing import as_tuple


def _points(suite, points):
    return {f"bench.{suite}.points": lambda self: points}


def _in(module, **values):
    return {f"bench.{module}.{name}": value for name, value in values.items()}


def _here(calls, *start, **variables):
    return [call() for call in calls]


def ops():
    from bench.ops.jobs import OPS, Job

    return _in("ops.suite", JOBS=[Job(op, (2, 64, 2, 4) if op == "group_norm" else (4, 64)) for op in OPS])


def head():
    return _in("head.suite", _SHAPES=[(16, 16, 64)], _ROUNDS=1)


def step():
    from bench.step.suite import Point

    return (
        _points("step.suite.Step", [Point("toy", 2, 8)])
        | _in("step.contenders", _SHAPES={"toy": ("qwen3", (96, 32, 48, 2, 4, 2, 8))})
        | _in("step.suite", _LEAST_TIMED_STEPS=1, _TIMED_SEQUENCES=1)
    )


def language():
    from bench.language.jobs import FORMULAS, FirstCall, Job

    jobs, firsts = [Job(title, (2, 256)) for title in FORMULAS], [FirstCall(2, True), FirstCall(2, False)]
    return _in("language.suite", JOBS=jobs, FIRST_CALLS=firsts, _COMPILED_SHAPE=(2, 8))


def sampling():
    from bench.sampling.jobs import KINDS

    kinds = {name: kind._replace(width=100) for name, kind in KINDS.items()}
    return _in("sampling.suite", KINDS=kinds, ROWS=(3,))


def rows():
    from bench.rows.points import WORKLOADS, points_at

    few = {name: each._replace(rows=2) for name, each in WORKLOADS.items()}
    return _in("rows.points", WORKLOADS=few) | _in(
        "rows.suite", HEADLINE_WIDTH=64, EXTRA_POINTS=[], MAIN_POINTS=points_at(4096)
    )


def model():
    from bench.model import points, traffic
    from bench.model.functions import FUNCTIONS
    from bench.model.points import Case, Point
    from credit_numba.cost.calibrate import Bench
    from credit_numba.gpu.timing import Stopwatch

    watch, bench = (mock.create_autospec(each, instance=True) for each in (Stopwatch, Bench))
    watch.replay.side_effect = lambda graph: graph()
    watch.median_seconds.side_effect = lambda graphs, rounds: [1e-3] * len(graphs)
    bench.control_seconds.return_value = 1e-5

    def record(watch, plan, arguments, sets, scratch):
        """The swept function, on the CPU."""
        op, tensors = FUNCTIONS[plan.source_of.__self__.name].op, [buffer.owner for buffer in sets[-1]]
        given = dict(zip(plan.compilation.input_names, tensors, strict=False))
        return lambda: list(map(torch.Tensor.copy_, tensors[len(given) :], as_tuple(op(**given))))

    cases = [
        Case("fit/controls"),
        Case("fit", Point("argmax", 12, 9, "float16", run=6, padding=3)),
        Case("held-out", Point("rms_norm", 3, 40)),
        Case("softmax", Point("softmax", 1, 64)),
        Case("traffic"),
    ]
    nbytes = {point.function: dict.fromkeys(traffic.SCHEDULES, 1) for point in points.TRAFFIC}
    return (
        _points("model.suite.Model", cases)
        | _in("model.suite", open_device=lambda ordinal: None, Bench=lambda *_: bench)
        | _in("model.sweep", Stopwatch=lambda *_: watch, _ARENA_BYTES=0, _registers=lambda plan: 32)
        | {
            "bench.model.suite.stopwatch": lambda device: contextlib.nullcontext(),
            "bench.model.sweep.tuning.record": record,
            "bench.model.points.PAPER": points.PAPER[:1],
            "bench.model.traffic.measure": lambda: nbytes,
        }
    )


def sums():
    from bench.ops.jobs import Job

    return _points("sums.Sums", [Job("layer_norm", (4, 64))])


def pipelines():
    from bench.pipelines import rivals
    from bench.pipelines.points import CONTENDERS, Point
    from credit_numba.cost import devices
    from credit_numba.ops.pipelined.plan import Plan

    def on_the_cpu(device, point, choice, launch=None):
        """Makes the plan, and then takes the op's route for no GPU."""
        workload, matrices, _ = point.problem
        Plan(device, workload, choice, matrices, launch)
        return lambda *inputs: point.call(*inputs, *point.constants)

    others = [Point("gated_mlp", 2, width=128), Point("attention_block", 2, width=128)]
    points = [Point("mlp", 2, width=64), *others, Point("conv_pair", 1, 2, 64)]
    recorder = rivals.Recorder(devices.reference().profile.limits)
    return (
        _points("pipelines.suite.Pipelines", points)
        | _in("pipelines.suite", open_device=lambda ordinal: recorder, OTHERS_CONTENDERS=CONTENDERS)
        | _in("pipelines.measure", planned=on_the_cpu, _ROTATED_BYTES=1)
    )


def networks():
    from bench.networks import _GPT2, Point

    points = [Point(name, 2) for name in ("resnet-34", "gpt-2", "llama-3-8b-mlp")]
    resnet = {"depths": [1, 1], "hidden_sizes": [8, 16], "embedding_size": 8}
    gpt2 = _GPT2 | {"n_layer": 1, "n_embd": 8, "n_head": 2}
    sizes = _in("networks", _RESNET=resnet, _GPT2=gpt2, _HIDDEN=64, _INTERMEDIATE=128, _IMAGE_SIDE=16)
    return _points("networks.Networks", points) | sizes


def copies():
    from bench.copies import Point

    sizes = {"bench.copies.Copies.rounds": 1} | _in("copies", _BANDS=(2,), _TILE=(64, 64))
    return _points("copies.Copies", [Point(128, 64, 64)]) | sizes


def shapes():
    from bench.shapes.points import CORNERS, IMAGES, PASSES, Point

    norms = [each._replace(shape=(2, 64, 2, 3)) for each in CORNERS if each.shape == IMAGES[0]]
    dtypes, layouts = ("float32", "bfloat16", "float64", "float16"), ("C", "F", "sliced")
    drawn = [
        Point("random", name, dtypes[at % 4], (9, 10, 11), at // 4, layouts[at % 3])
        for at, name in enumerate(PASSES)
    ]
    return _points("shapes.suite.Shapes", [CORNERS[0]._replace(shape=(9, 10)), *norms, *drawn])


def host():
    return _in("host.gpu", _ROWS=4, _WIDTH=64, core_count=lambda: 1)


def cpu():
    from bench.host.work import NUMPY, Point

    no_gpu = {"bench.host.cpu.driver": mock.Mock(device_count=int)}
    return _points("host.cpu.Cpu", [Point(function, 8, 64) for function in NUMPY]) | no_gpu


def simulator():
    from bench.simulator import BLOCKS, Point

    return _points("simulator.Simulator", [Point(BLOCKS, 1)]) | _in("simulator", _REPEATS=1)


def calls():
    from bench.calls.kernels import SERIES

    return _in("calls.suite", in_new_processes=_here, _WARM_CALLS=1, _WARM_ROUNDS=1, _WIDTH=64) | {
        "bench.calls.kernels.SERIES": {name: shapes[:2] for name, shapes in SERIES.items()},
        "numba.cuda.as_cuda_array": lambda tensor: tensor,
        "credit_numba.jit": mock.MagicMock(),
        "numba.cuda.jit": mock.MagicMock(),
    }
