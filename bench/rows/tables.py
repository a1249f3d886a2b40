"""Results as Markdown."""

from bench.harness.markdown import document, table
from bench.rows.points import CONTENDERS, EXTRA_POINTS, HEADLINE_WIDTH, MAIN_POINTS, PEERS, Point
from bench.rows.results import Results
from bench.rows.summary import Figure, summarise

FAILURES_SHOWN = 10
SCHEDULE_FIELDS = ("cluster", "threads", "keep", "exchange")


def render(results: Results) -> str:
    """The summary comes last, where a terminal leaves it in view."""
    sections = {
        "float32, in ms (share of the ceiling)": _main_table(results),
        "Other widths and types, default schedule": _extra_table(results),
        f"First call at width {HEADLINE_WIDTH:,}": _first_call_table(results),
        "Failures": _failure_list(results),
        "Summary": _summary_table(results),
    }
    versions = ", ".join(f"{name} {value}" for name, value in results.environment.items())
    preamble = f"{versions}.\n\nCeiling: {results.ceiling.gb_per_s:,.0f} GB/s."
    return document("Row workloads", preamble, sections)


def cell(results: Results, point: Point, contender: str) -> str:
    timing = results.points[point].get(contender)
    if timing is None:
        return ""
    if timing.ms is None:
        return "failed" if timing.failure else "illegal"
    return f"{timing.ms:.4f} ({results.share(point, contender):.0%})"


def _name(point: Point) -> str:
    return point.workload.removesuffix("_backward")


def _schedule(results: Results, point: Point) -> str:
    ours = results.points[point].get("ours")
    shown = [ours.config[name] for name in SCHEDULE_FIELDS if name in ours.config] if ours else []
    return " ".join(map(str, shown))


def _main_table(results: Results) -> str:
    points = [point for point in MAIN_POINTS if point in results.points]
    contenders = [name for name in CONTENDERS if any(name in results.points[point] for point in points)]
    rows = [
        [
            _name(point),
            str(point.width),
            *(cell(results, point, name) for name in contenders),
            f"{speedup:.2f}x" if (speedup := results.speedup(point, PEERS)) else "",
            _schedule(results, point),
        ]
        for point in points
    ]
    note = "The schedule is the default's cluster, threads, keep and exchange."
    return table(["workload", "width", *contenders, "vs peer", "schedule"], rows, note)


def _extra_table(results: Results) -> str:
    rows = [
        [_name(point), str(point.width), point.dtype, cell(results, point, "ours"), _schedule(results, point)]
        for point in EXTRA_POINTS
        if point in results.points
    ]
    return table(["workload", "width", "dtype", "ms (share)", "schedule"], rows)


def _first_call_table(results: Results) -> str:
    rows = [
        [name, "failed", "", ""]
        if call.failure
        else [name, f"{call.seconds:.2f}", f"{call.allocator_extra_bytes:,}", f"{call.driver_extra_bytes:,}"]
        for name, call in results.first_calls.items()
    ]
    note = (
        "Each in a fresh process, after imports and CUDA start-up, with the benchmark otherwise idle.\n"
        "Bytes are beyond the outputs; the driver's include the kernel's code."
    )
    return table(["op", "seconds", "allocator bytes", "driver bytes"], rows, note)


def _failure_list(results: Results) -> str:
    failures = results.failures()
    lines = [f"- {failure}" for failure in failures[:FAILURES_SHOWN]]
    if len(failures) > FAILURES_SHOWN:
        lines.append(f"- {len(failures) - FAILURES_SHOWN} more are in the JSON file.")
    return "\n".join(lines)


def _target(figure: Figure) -> str:
    if figure.at_least is not None:
        return ">= " + figure.template.format(figure.at_least)
    return "" if figure.at_most is None else "<= " + figure.template.format(figure.at_most)


def _summary_table(results: Results) -> str:
    rows = [
        [
            figure.name,
            "" if figure.value is None else figure.template.format(figure.value),
            f"{len(figure.measured)} of {len(figure.samples)}",
            _target(figure),
            figure.verdict,
        ]
        for figure in summarise(results).values()
    ]
    note = "Peers are torch.compile and Triton. Baselines are the peers and the best one-block schedule."
    return table(["default schedule", "value", "points", "target", "verdict"], rows, note)
