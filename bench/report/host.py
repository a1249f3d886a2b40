"""What the host spends on calls."""

from bench.calls.titles import TITLES
from bench.harness.results import Results
from bench.report.tables import microseconds, paragraphs, table, time


def calls(results: Results) -> str:
    warm, first, kernels = (
        {TITLES[point][name]: record for name, record in results.points.get(point, {}).items()}
        for point in TITLES
    )
    return paragraphs(
        table(
            {"A warm call on small arrays": title, "Host time, µs": microseconds(each)}
            for title, each in warm.items()
        ),
        table(
            {
                "A first call": title,
                "With an empty cache, ms": time(each, "{:,.0f}"),
                "In a second process, ms": time(each, "{:,.0f}", "cached_ms"),
            }
            for title, each in first.items()
        ),
        table({"Shapes": title, "Kernels": time(each, "{}", "kernels")} for title, each in kernels.items()),
    )
