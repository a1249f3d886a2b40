"""What the host spends on calls, and row functions on host arrays."""

from bench.calls.titles import TITLES
from bench.harness.results import Results
from bench.report.tables import RATIO, Row, microseconds, over, paragraphs, shape, shown, table, time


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


def on_a_gpu(results: Results) -> str:
    titles = {
        "ours": "Ours",
        "ours:out": "Ours, with `out=`",
        "ours:pinned": "Ours, with both arrays pinned",
        "torch:copies": "A pinned copy both ways at once",
        "torch": "PyTorch on the CPU",
        "numpy": "NumPy",
    }
    return table(
        {
            "Softmax of float32": shape(point.split("/")[1]),
            "By": titles[name],
            "ms": time(record, "{:,.0f}"),
            "Device memory, MiB": shown("{:,.0f}", record["device_bytes"] / 2**20),
        }
        for point in results.under("softmax")
        for name, record in results.points[point].items()
    )


def with_no_gpu(results: Results) -> str:
    titles = {
        "softmax": "Softmax",
        "layer_norm_gradients": "LayerNorm's gradients",
        "chain": "A chain of 100 steps",
    }

    def row(point: str) -> Row:
        (function, size), ours, theirs = point.split("/"), results.at(point), results.at(point, "numpy")
        return {
            "Job": titles[function],
            "Shape": shape(size),
            "Ours, ms": time(ours, "{:,.0f}"),
            "Over NumPy": over(ours, theirs),
            "Our peak memory": shown(RATIO, ours["peak_bytes"] / ours["least_bytes"]),
            "NumPy's": shown(RATIO, theirs["peak_bytes"] / theirs["least_bytes"]),
        }

    return table(map(row, results.points), "Peak memory is over that of the inputs and outputs.")
