"""The training ops."""

from bench.harness.markdown import table
from bench.ops.jobs import JOBS, LARGE_JOBS, LIBRARIES, Job, library_of
from bench.ops.results import Results
from bench.ops.summary import ratio, summarise
from bench.page.figures import MISSING, RATIO, shape, shown
from bench.page.saved import Saved

_TITLES = {
    "softmax": "Softmax",
    "softmax_autograd": "Softmax and gradient",
    "cross_entropy": "Cross-entropy and gradient",
    "rms_norm": "RMSNorm and gradients",
    "layer_norm": "LayerNorm and gradients",
    "jsd": "Jensen-Shannon and gradient",
    "group_norm": "GroupNorm and SiLU",
}
_PEERS = ("compile", "quack", "liger")


def overview(saved: Saved) -> str:
    results = saved.ops
    rows = [
        [
            _TITLES[job.op],
            shape(job.shape),
            _time(results, job, "ours"),
            shown("{:.0%}", results.share(job, "ours")),
            *(_over_library(results, job, peer) for peer in _PEERS),
        ]
        for job in LARGE_JOBS
    ]
    header = ["Job", "Shape", "Ours, ms", "Share of the ceiling", *(f"Over {LIBRARIES[p]}" for p in _PEERS)]
    (memory,) = (target.value for target in summarise(results) if "memory" in target.figure)
    note = (
        f"The ceiling is {results.ceiling.gb_per_s:,.0f} GB/s. "
        f"Peak memory is at most {shown('{:.1%}', memory)} above the inputs, outputs and gradients."
    )
    return table(header, rows, note)


def eager(saved: Saved) -> str:
    results = saved.ops

    def line(job: Job) -> list[str]:
        ours, stock = results.cell(job, "ours"), results.cell(job, "eager")
        times = ours.ms, ours.wall_ms, ours.host_ms, stock.host_ms
        return [
            _TITLES[job.op],
            shape(job.shape),
            *(shown("{:,.0f}", ms and ms * 1e3) for ms in times),
            *(_over_in_a_loop(results, job, peer, "ours") for peer in ("eager", *_PEERS)),
        ]

    header = ["Job", "Shape", "Replay, µs", "Eager loop", "Of which host", "PyTorch's host", "Over PyTorch"]
    return table([*header, *(f"Over {LIBRARIES[peer]}" for peer in _PEERS)], list(map(line, JOBS)))


def losses(saved: Saved) -> str:
    results = saved.ops
    forms = {
        ("cross_entropy", "ours"): "Cross-entropy, the same upstream",
        ("cross_entropy", "ours:new_upstream"): "Cross-entropy, a new upstream on every call",
        ("jsd", "ours"): '`jsd(..., reduction="mean")`',
        ("jsd", "ours:per_row"): "`jsd(...).mean()`",
    }
    rows = [
        [
            title,
            shape(job.shape),
            _time(results, job, form),
            _over(results, job, "quack", form),
            _over_in_a_loop(results, job, "quack", form),
        ]
        for (op, form), title in forms.items()
        for job in LARGE_JOBS
        if job.op == op
    ]
    return table(
        ["Loss and gradient", "Shape", "Ours, ms", "Over QuACK's autograd", "The same in an eager loop"], rows
    )


def _time(results: Results, job: Job, form: str) -> str:
    if (cell := results.cells(job).get(form)) is None:
        return MISSING
    return "fails" if cell.ms is None else f"{cell.ms:.3f}" + ("" if cell.accurate else " (WRONG)")


def _over_library(results: Results, job: Job, library: str) -> str:
    forms = [name for name in job.contenders if library_of(name) == library]
    return _over(results, job, results.fastest(job, library) or forms[0], "ours") if forms else ""


def _over_in_a_loop(results: Results, job: Job, library: str, form: str) -> str:
    """Over the library's quickest form that goes through autograd, if it has one."""
    names = [name for name in job.contenders if library_of(name) == library]
    cells = [
        results.cell(job, name) for name in names if "with_grad" not in name and "no_autograd" not in name
    ]
    if not cells:
        return ""
    if all(cell.failure for cell in cells):
        return "fails"
    quickest = min([cell.wall_ms for cell in cells if cell.wall_ms], default=None)
    return shown(RATIO, ratio(quickest, results.cell(job, form).wall_ms))


def _over(results: Results, job: Job, rival: str, form: str) -> str:
    if rival not in job.contenders:
        return ""
    if (cell := results.cells(job).get(rival)) and cell.failure:
        return "fails"
    theirs, ours = results.ms(job, rival), results.ms(job, form)
    return shown(RATIO, theirs / ours if theirs and ours else None)
