"""Time linear_cross_entropy and both its gradients beside PyTorch, Liger and Cut Cross Entropy, in bfloat16.

It takes eager calls by the wall clock, with their peak memory, and our other chunk sizes. It writes head.json
as it goes. It exits with 1 if ours failed or was wrong, and with 2 if it could not start.
"""

from bench.harness.command import new_parser, saved_or_measured
from bench.harness.failure import Failure
from bench.head import results
from bench.head.results import OURS, Measured

_SHAPES = [(16384, 896, 151936), (16384, 4096, 128256), (8192, 2304, 256000)]


def _always_healthy() -> None:
    """A worker on the CPU has no context to break."""


def main(argv: list[str]) -> int:
    parser = new_parser("head", __doc__)
    add = parser.add_argument
    add(
        "--shape",
        nargs=3,
        type=int,
        action="append",
        metavar=("TOKENS", "WIDTH", "CLASSES"),
        help="repeatable",
    )
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is for trying a small shape")
    options = parser.parse_args(argv)

    def measure() -> results.Results:
        from bench.harness import startup  # these need PyTorch
        from bench.harness.environment import core_count, describe_environment
        from bench.harness.gpu_lock import settle
        from bench.harness.pool import Pool
        from bench.head import measure
        from bench.head.contenders import GROUPS

        progress, is_cuda = startup.progress_printer(), options.device == "cuda"
        if is_cuda:
            startup.require_gpu()
        shapes = [tuple(shape) for shape in options.shape or _SHAPES]
        tasks = [measure.Task(group, shape, options.device) for group in GROUPS for shape in shapes]
        done: dict[measure.Task, list[Measured]] = {}
        workers = min(len(tasks), startup.most_workers() if is_cuda else core_count())
        with Pool(workers, check_health=settle if is_cuda else _always_healthy) as pool:
            environment = (
                describe_environment("liger-kernel", "cut-cross-entropy") if is_cuda else {"card": "none"}
            )
            for task, found in pool.run_all(measure.measure, tasks):
                name = OURS if task.group == "pytorch" else task.group
                done[task] = (
                    [Measured(name, [*task.shape], failure=found.reason)]
                    if isinstance(found, Failure)
                    else found
                )
                so_far = results.Results(environment, [each for task in tasks for each in done.get(task, [])])
                results.save(so_far, options.output / "head.json")
                progress(f"{task.group} at {task.shape}")
        return so_far

    needs = ("torch", "triton") if options.device == "cuda" else ("torch",)
    if (found := saved_or_measured("head", options, results.load, measure, needs)) is None:
        return 2
    print(results.tables(found))
    return int(
        not all(each.is_right and each.ms for each in found.measured if each.contender.startswith(OURS))
    )
