"""The README's figures. A line that lacks one of its figures is left out."""

import math
from collections.abc import Iterator, Mapping

from bench.harness.results import Results
from bench.ops.jobs import LARGE_JOBS
from bench.report import pipelines, rows
from bench.report.tables import best, least, most, speed
from bench.rows.points import MAIN_POINTS

_CORE_OPS = ("softmax", "cross_entropy", "rms_norm", "layer_norm")


def _lines(saved: Mapping[str, Results]) -> Iterator[tuple[str, list[float]]]:
    def over(suite: str, point: str, rival: str, figure: str = "ms", ours: str = "ours") -> float:
        return speed(saved[suite].at(point, ours), saved[suite].at(point, rival), figure)

    def over_best(suite: str, point: str, *libraries: str) -> float:
        return speed(saved[suite].at(point), best(saved[suite], point, *libraries))

    ops, loss, language = saved["ops"], "cross_entropy/4096x128256", saved["language"]
    yield (
        "Written in NumPy, `median` runs at {:.1f}× PyTorch, `sort` at {:.1f}× or more, and `cumsum` at "
        "{:.0%} of the bandwidth ceiling.",
        [
            over("language", "median/2048x151936", "torch"),
            least(over("language", point, "torch") for point in language.under("sort")),
            language.at("cumsum/2048x151936").share,
        ],
    )
    yield (
        "Sampling with top-k and top-p runs at {:.1f}× FlashInfer for one row of logits, and {:.1f}× for "
        "2,048.",
        [over_best("sampling", f"normal/sample-top-k-top-p/{count}", "flashinfer") for count in (1, 2048)],
    )
    yield (
        "In bfloat16 and under CUDA graph replay, softmax, cross-entropy, RMSNorm and LayerNorm of large "
        "arrays run at {:.0%} of the ceiling or more, the last three with their gradients. Jensen-Shannon "
        "is {:.1f}× torch.compile.",
        [
            least(ops.at(job.name).share for job in LARGE_JOBS if job.op in _CORE_OPS),
            over_best("ops", "jsd/4096x151936", "compile"),
        ],
    )
    yield (
        "In an eager loop, cross-entropy with its gradient is {:.1f}× PyTorch and {:.1f}× QuACK. Where the "
        "host sets the pace we can lose: a small RMSNorm runs at {:.2f}× PyTorch.",
        [
            *(over("ops", loss, rival, "wall_ms") for rival in ("torch", "quack")),
            over("ops", "rms_norm/2048x1024", "torch", "wall_ms"),
        ],
    )
    steps = ["Llama-3.2-1B/16384", "Qwen3-0.6B/16384"]
    yield (
        "At 16,384 tokens, a [patched](docs/transformers.md) model of Llama-3.2-1B's shape trains {:.1f}× "
        "as fast as stock, and one of Qwen3-0.6B's {:.1f}×, in {:.0%} and {:.0%} of the memory. That is "
        "{:.2f}× and {:.2f}× Liger's best, and {:.2f}× and {:.2f}× torch.compile.",
        [
            *(over("step", point, "torch") for point in steps),
            *(1 / over("step", point, "torch", "peak_bytes") for point in steps),
            *(over_best("step", point, library) for library in ("liger", "compile") for point in steps),
        ],
    )
    notes = "".join(f" {run.note}" for run in saved["rows"].runs if run.note)
    yield (
        "The CREDIT paper's six workloads run at {:.0%} of the ceiling or more, with no autotuning." + notes,
        [least(rows.shares(saved["rows"], MAIN_POINTS))],
    )
    gains = [[over("pipelines", p, "torch") for p in saved["pipelines"].under(op)] for op in pipelines.OPS]
    yield (
        "The pipelined MLP runs at {:.2f} to {:.2f}× PyTorch, attention at {:.2f} to {:.2f}×, and a pair of "
        "convolutions at {:.2f} to {:.2f}×.",
        [end(each) for each in gains for end in (least, most)],
    )
    calls = saved["calls"]
    yield (
        "A warm softmax takes {:.1f} µs of host time (PyTorch {:.1f}, QuACK {:.1f}), and a second process "
        "makes its first call in {:.1f} s.",
        [
            *(1e3 * calls.at("warm", f"{each}:softmax")["ms"] for each in ("ours", "torch", "quack")),
            calls.at("first", "ours:softmax")["cached_ms"] / 1e3,
        ],
    )


def headlines(saved: Mapping[str, Results]) -> str:
    quoted = ("language", "sampling", "ops", "step", "rows", "pipelines", "calls")
    cards = dict.fromkeys(filter(None, (saved[suite].card for suite in quoted)))
    lines = [
        f"- {text.format(*values)}" for text, values in _lines(saved) if not any(map(math.isnan, values))
    ]
    return f"On {' and '.join(cards)}, with [methods and losses](docs/performance.md):\n\n" + "\n".join(lines)
