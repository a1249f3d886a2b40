"""What the host spends on calls, row functions on host arrays, and the simulator."""

from bench.calls.titles import TITLES
from bench.harness.results import Results
from bench.report.tables import At, paragraphs, points, shape, table

_WAYS = {
    "ours": "Ours",
    "ours:out": "Ours, with `out=`",
    "ours:pinned": "Ours, with both arrays pinned",
    "torch:copies": "A pinned copy both ways at once",
    "torch": "PyTorch on the CPU",
    "numpy": "NumPy",
}
_JOBS = {
    "softmax": "Softmax",
    "layer_norm_gradients": "LayerNorm's gradients",
    "chain": "A chain of 100 steps",
}


def calls(results: Results) -> str:
    def part(point: str, heading: str, columns: dict[str, str], spec: str = ",.0f", unit: float = 1) -> str:
        at = At(results, point)
        return table(
            {heading: TITLES[point][name]} | {t: format(at(name, f) / unit, spec) for t, f in columns.items()}
            for name in at.records
        )

    return paragraphs(
        part("warm", "A warm call on small arrays", {"Host time, µs": "ms"}, ".1f", 1e-3),
        part(
            "first", "A first call", {"With an empty cache, ms": "ms", "In a second process, ms": "cached_ms"}
        ),
        part("kernels", "Shapes", {"Kernels": "kernels"}),
    )


def on_a_gpu(results: Results) -> str:
    return table(
        {"Softmax of float32": shape(at.parts[1]), "By": _WAYS[name], "ms": f"{at(name):,.0f}"}
        | {"Device memory, MiB": f"{at(name, 'device_bytes').of() / 2**20:,.0f}"}
        for at in points(results, "softmax/*")
        for name in at.records
    )


def with_no_gpu(results: Results) -> str:
    peaks = {"Our peak memory": "ours", "NumPy's": "numpy"}
    rows = [
        {
            "Job": _JOBS[at.parts[0]],
            "Shape": shape(at.parts[1]),
            "Ours, ms": f"{at():,.0f}",
            **at.over_each("numpy"),
        }
        | {
            title: f"{at(name, 'peak_bytes') / at.record(name)['least_bytes']:.2f×}"
            for title, name in peaks.items()
        }
        for at in points(results)
    ]
    return table(rows, "Peak memory is a multiple of the size of the inputs and outputs.")


def simulator(results: Results) -> str:
    return table(
        {"Blocks × threads × elements": shape(at.name), "Time": f"{at() / 1e3:.2f s}"}
        | {
            "Peak memory": f"{at('ours', 'peak_bytes') / 1e6:.1f MB}",
            "Over Numba's": f"{at.over('numba'):.1f×}",
        }
        for at in points(results)
    )
