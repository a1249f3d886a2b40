"""Time topk, filter_logits and sample beside PyTorch and, if they are installed, FlashInfer and SGLang.

Those two compile for minutes on first use. A peer's top-k may be unsorted, and ours is sorted. It writes
sampling.json, and exits with 1 if ours failed or was wrong, and with 2 if it could not start.
"""

import argparse
import importlib.util
import itertools
import math
from pathlib import Path

import numpy as np

from bench.harness.command import new_parser, saved_or_measured
from bench.harness.failure import Failure
from bench.sampling import results
from bench.sampling.jobs import CONTENDERS, KINDS, MODEL, ROWS, WORK, Job

_TOY_DIVISOR = 64


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = new_parser("sampling", __doc__)
    add = parser.add_argument
    add("--jobs", nargs="+", choices=WORK, default=list(WORK), help="default: all")
    add("--logits", nargs="+", choices=KINDS, help=f"default: all, but {MODEL} only with --model-logits")
    add("--rows", nargs="+", type=int, default=ROWS, metavar="M", help="default: %(default)s")
    add("--contenders", nargs="+", choices=CONTENDERS, help="default: all that are installed")
    add(
        "--model-logits", type=Path, metavar="FILE", help="a 2-D .npy file, whose rows repeat to fill a batch"
    )
    add("--make-logits", metavar="MODEL", help="only write that file, from this Hugging Face model")
    add(
        "--toy",
        action="store_true",
        help=f"check the benchmark on the CPU, at 1/{_TOY_DIVISOR} of each width",
    )
    options = parser.parse_args(argv)
    options.logits = options.logits or [kind for kind in KINDS if kind != MODEL or options.model_logits]
    if (options.make_logits or MODEL in options.logits) and not options.model_logits:
        parser.error("a model's logits need --model-logits FILE")
    if options.model_logits and not options.make_logits and not options.model_logits.is_file():
        parser.error(f"{options.model_logits} is no file; make it with --make-logits MODEL")
    if min(options.rows) < 1:
        parser.error("--rows takes counts of 1 or more")
    return options


def _jobs(options: argparse.Namespace) -> list[Job]:
    installed = [name for name, library in CONTENDERS.items() if importlib.util.find_spec(library)]
    contenders, device = tuple(options.contenders or installed), "cpu" if options.toy else "cuda"

    def width(kind: str) -> int:
        if kind == MODEL:
            return np.load(options.model_logits, mmap_mode="r").shape[1]
        return KINDS[kind].width // (_TOY_DIVISOR if options.toy else 1)

    return [
        Job(name, kind, rows, width(kind), contenders, device, options.model_logits)
        for name, kind, rows in itertools.product(options.jobs, options.logits, options.rows)
    ]


def _on_gpu(jobs: list[Job]) -> results.Results:
    from bench.harness import startup  # these need PyTorch
    from bench.harness.environment import describe_environment
    from bench.harness.gpu_lock import settle
    from bench.harness.pool import Pool
    from bench.sampling.measure import measure_on_gpu

    startup.require_gpu()
    size, progress = math.ceil(len(jobs) / startup.most_workers()), startup.progress_printer()
    shares = [tuple(jobs[at : at + size]) for at in range(0, len(jobs), size)]  # neighbours share kernels
    with Pool(len(shares), check_health=settle) as pool:
        ceiling = startup.start_workers_and_measure_ceiling(pool, progress)
        done = dict(pool.run_all(measure_on_gpu, shares))
    progress("measured")
    return results.Results(
        describe_environment("flashinfer-python", "sglang"),
        ceiling.gb_per_s,
        [job for share in shares if not isinstance(found := done[share], Failure) for job in found],
        [each.reason for each in done.values() if isinstance(each, Failure)],
    )


def main(argv: list[str]) -> int:
    options = _parse(argv)
    if options.make_logits:
        from bench.sampling.logits import save_model_logits

        save_model_logits(options.make_logits, options.model_logits)
        return 0

    def measure() -> results.Results:
        from bench.sampling.measure import measure_on_cpu

        jobs = _jobs(options)
        if options.toy:  # its figures are not saved
            return results.Results({}, None, measure_on_cpu(jobs), [])
        results.save(found := _on_gpu(jobs), options.output / "sampling.json")
        return found

    needs = ["torch"] if options.toy else ["torch", "triton"]
    if (found := saved_or_measured("sampling", options, results.load, measure, needs)) is None:
        return 2
    print(results.tables(found))
    return int(not found.have_passed)
