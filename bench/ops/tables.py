"""Results as Markdown."""

from bench.harness.markdown import document, table
from bench.ops.jobs import JOBS, LIBRARIES, Job, label_of, library_of
from bench.ops.results import Results
from bench.ops.summary import summarise

MARKS = "`*` is less accurate than rounding allows. `+` synchronises, so has no graph and includes host time."


def render(results: Results) -> str:
    sections = {
        "Targets": target_table(results),
        "bfloat16, in ms (share of the ceiling)": overview_table(results),
        "Every form": _form_table(results),
        "Our schedules": _schedule_table(results),
        "Failures": "\n".join(
            f"- {job.name}, {label_of(name)}: {cell.failure}"
            for job in JOBS
            for name, cell in results.cells(job).items()
            if cell.failure
        ),
    }
    versions = ", ".join(f"{name} {value}" for name, value in results.environment.items())
    return document(
        "Training ops", f"{versions}.\n\nCeiling: {results.ceiling.gb_per_s:,.0f} GB/s.", sections
    )


def time_and_share(results: Results, job: Job, contender: str) -> str:
    cell = results.cells(job)[contender]
    if cell.ms is None:
        return "failed"
    marks = ("" if cell.accurate else "*") + ("" if cell.captured else "+")
    return f"{cell.ms:.4f} ({results.share(job, contender):.0%}){marks}"


def target_table(results: Results) -> str:
    rows = [
        [
            target.subject,
            target.figure,
            "" if target.value is None else target.template.format(target.value),
            ("<= " if target.is_upper_bound else ">= ") + target.template.format(target.bound),
            target.verdict,
        ]
        for target in summarise(results)
    ]
    return table(["job", "figure", "measured", "target", "verdict"], rows)


def overview_table(results: Results) -> str:
    def shown(job: Job, contender: str | None) -> str:
        return time_and_share(results, job, contender) if contender in results.cells(job) else ""

    def best(job: Job, library: str) -> str:
        ran = any(library_of(name) == library for name in results.cells(job))
        return shown(job, results.fastest(job, library)) or ("failed" if ran else "")

    rows = [
        [
            job.name,
            shown(job, "ours"),
            best(job, "eager"),
            best(job, "compile"),
            shown(job, "quack"),
            best(job, "quack"),
            best(job, "liger"),
        ]
        for job in JOBS
        if job in results.jobs
    ]
    header = ["job", "ours", "eager", LIBRARIES["compile"], "QuACK, autograd", "QuACK, best", "Liger, best"]
    return table(header, rows, f"Ours goes through autograd.\n{MARKS}")


def _form_table(results: Results) -> str:
    rows = []
    for job in JOBS:
        for name, cell in results.cells(job).items():
            row = [job.name, label_of(name), time_and_share(results, job, name)]
            if cell.ms is None:
                rows.append([*row, *[""] * 5])
                continue
            speedup = results.speedup(job, name)
            memory = f"{cell.peak_bytes / 2**20:,.0f} ({cell.peak_bytes / job.least_memory:.3f}x)"
            worst = max(cell.errors, key=cell.errors.__getitem__)
            row += [f"{ms:.4f}" if ms else "" for ms in (cell.wall_ms, cell.host_ms)]
            rows.append(
                [*row, f"{speedup:.2f}x" if speedup else "", memory, f"{cell.errors[worst]:.1e} {worst}"]
            )
    note = (
        "Peak memory is one call's, inputs included, beside the least for inputs, outputs and gradients.\n"
        "A form that writes over an input can go below that. The error is the worst element's against\n"
        "float64, relative to its size plus the mean size. Rounding to bfloat16 gives up to 3.9e-03."
    )
    return table(
        [
            "job",
            "form",
            "replay, ms (share)",
            "eager loop, ms",
            "of which host",
            "time over ours",
            "peak MiB",
            "error",
        ],
        rows,
        note,
    )


def _schedule_table(results: Results) -> str:
    rows = [
        [job.name, kernel, ", ".join(f"{name} {value}" for name, value in schedule.items() if value)]
        for job in JOBS
        if job in results.jobs
        for kernel, schedule in results.jobs[job].schedules.items()
    ]
    return table(["job", "kernel", "schedule"], rows)
