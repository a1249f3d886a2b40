"""The targets, and whether each is met. All are judged on our call through autograd."""

from collections.abc import Iterator
from dataclasses import dataclass

from bench.ops.jobs import JOBS, LARGE_JOBS, LIBRARIES, MISALIGNED, SMALL_JOBS, Job, label_of, library_of
from bench.ops.results import Results

PEERS = tuple(name for name in LIBRARIES if name != "ours")
# What counts as small scratch, as a share of the inputs, outputs and gradients.
SCRATCH_SHARE = 0.02
SHARE, RATIO = "{:.1%}", "{:.3f}x"


@dataclass(frozen=True)
class Target:
    subject: str
    figure: str
    value: float | None
    template: str
    bound: float
    is_upper_bound: bool = False
    ours_wrong: bool = False
    # False if something was not measured that could only have made the value worse.
    complete: bool = True

    @property
    def verdict(self) -> str:
        if self.ours_wrong:
            return "MISSED (wrong or failed)"
        if self.value is None:
            return "not measured"
        if self.value > self.bound if self.is_upper_bound else self.value < self.bound:
            return "MISSED"
        return "met" if self.complete else "incomplete"


def summarise(results: Results) -> list[Target]:
    speed = [target for job in LARGE_JOBS for target in _speed_targets(results, job)]
    return [*speed, *_eager_targets(results), _accuracy(results), _memory(results)]


def _speed_targets(results: Results, job: Job) -> Iterator[Target]:
    ours = results.cells(job).get("ours")
    wrong = ours is not None and (bool(ours.failure) or not ours.accurate)

    def share(bound: float) -> Target:
        value = results.share(job, "ours")
        return Target(job.name, "share of the ceiling", value, SHARE, bound, ours_wrong=wrong)

    def over(what: str, rival: str | None, bound: float, complete: bool = True) -> Target:
        value = results.speedup(job, rival)
        return Target(
            job.name, f"speed over {what}", value, RATIO, bound, ours_wrong=wrong, complete=complete
        )

    def all_forms_ran(*libraries: str) -> bool:
        return all(results.ms(job, name) for name in job.contenders if library_of(name) in libraries)

    # QuACK does not compile at the misaligned width.
    if job.op == "softmax":
        yield share(0.85) if job.shape == MISALIGNED else over("QuACK", "quack", 0.98)
    elif job.op == "cross_entropy":
        yield share(0.85 if job.shape == MISALIGNED else 0.90)
        if job.shape != MISALIGNED:
            yield over("QuACK through autograd", "quack", 1.3)
    elif job.op in ("rms_norm", "layer_norm"):
        yield share(0.85)
        best = results.fastest(job, *PEERS)
        named = f" ({LIBRARIES[library_of(best)]})" if best else ""
        yield over(f"the best peer{named}", best, 1.0, all_forms_ran(*PEERS))
    else:
        bound = 3.0 if job.op == "jsd" else 1.7
        yield over(label_of("compile"), results.fastest(job, "compile"), bound, all_forms_ran("compile"))


def _eager_targets(results: Results) -> Iterator[Target]:
    for job in SMALL_JOBS:
        value = ratio(results.cell(job, "ours").host_ms, results.cell(job, "eager").host_ms)
        bound = 1.6 if job.op == "cross_entropy" else 1.4
        yield Target(job.name, "host time over PyTorch's", value, RATIO, bound, is_upper_bound=True)
    for shape, ours, rival, bound in [
        ((4096, 128256), "ours", "quack", 1.4),
        ((4096, 128256), "ours:new_upstream", "quack", 0.98),
        ((1024, 50304), "ours", "eager", 1.0),
    ]:
        job = Job("cross_entropy", shape)
        value = ratio(results.cell(job, rival).wall_ms, results.cell(job, ours).wall_ms)
        yield Target(job.name, f"eager loop: {label_of(ours)}, over {label_of(rival)}", value, RATIO, bound)


def ratio(first: float | None, second: float | None) -> float | None:
    return first / second if first and second else None


def _our_contenders() -> list[tuple[Job, str]]:
    return [(job, name) for job in JOBS for name in job.contenders if library_of(name) == "ours"]


def _accuracy(results: Results) -> Target:
    cells = [results.cells(job).get(name) for job, name in _our_contenders()]
    wrong = [bool(cell.failure) or not cell.accurate for cell in cells if cell]
    value = sum(wrong) if wrong else None
    figure = "forms failed or beyond rounding"
    return Target("all of ours", figure, value, "{:.0f}", 0, is_upper_bound=True, complete=all(cells))


def _memory(results: Results) -> Target:
    forms = [(job, name) for job, name in _our_contenders() if job in LARGE_JOBS]
    excesses = [
        results.cells(job)[name].peak_bytes / job.least_memory - 1
        for job, name in forms
        if results.ms(job, name)
    ]
    return Target(
        "all of ours",
        "most memory beyond the least",
        max(excesses, default=None),
        "{:.2%}",
        SCRATCH_SHARE,
        is_upper_bound=True,
        complete=len(excesses) == len(forms),
    )
