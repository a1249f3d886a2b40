"""The shapes that are swept: those that the model is fitted to, and those that judge it."""

import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bench.harness.results import Results
from bench.harness.schedules import parsed
from bench.model.functions import FUNCTIONS
from bench.rows.points import EXTRA_POINTS, HEADLINE_WIDTH, MAIN_POINTS, argument_shape
from credit_numba import Schedule
from credit_numba.cost import devices
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.rowwise.function import row_function
from credit_numba.rowwise.runtime.plan import Plan, Target, target_of

REFERENCE = target_of(None)
NEAR = 0.03


def is_near(share: Any, seconds: Any) -> Any:
    """Whether a choice that loses so much against the best counts as right."""
    return (share <= NEAR) | (seconds <= 1e-6)


def is_far(share: Any, seconds: Any) -> Any:
    return (share > 0.15) & (seconds > 3e-6)


class Point(NamedTuple):
    function: str
    rows: int
    width: int
    dtype: str = "float32"
    run: int = 1  # rows that lie side by side, as for `axis=1` of `[rows / run, width, run]`
    padding: int = 0  # elements that are skipped after the axis that is innermost in memory

    def __str__(self) -> str:
        layout = f"-runs_of_{self.run}" * (self.run > 1) + "-sliced" * bool(self.padding)
        return f"{self.function}-{self.rows}x{self.width}-{self.dtype}{layout}"

    def shapes(self) -> list[tuple[int, ...]]:
        return [argument_shape(kind, self.rows, self.width) for kind in FUNCTIONS[self.function].arguments]

    def layouts(self) -> tuple[Buffer, ...]:
        """They have no memory, and are enough to plan and compile. The rows are along the last axis."""

        def layout(shape: tuple[int, ...]) -> Buffer:
            if shape != (self.rows, self.width):
                return blank(shape, np.dtype(self.dtype))
            shape = shape if self.run == 1 else (self.rows // self.run, self.width, self.run)
            whole = blank((*shape[:-1], shape[-1] + self.padding), np.dtype(self.dtype))
            return whole._replace(shape=shape).with_axes((0, 1) if self.run == 1 else (0, 2, 1))

        return tuple(map(layout, self.shapes()))

    def arguments(self) -> dict[str, Any]:
        return row_function(FUNCTIONS[self.function].op).take(self.layouts(), {})

    def plan(self, target: Target, wanted: Schedule | None = None) -> Plan:
        function = row_function(FUNCTIONS[self.function].op)
        return function.new_plan(self.arguments(), wanted or Schedule(), target)


class Case(NamedTuple):
    """One of the suite's points: a part of the suite, and a shape unless one run covers the part."""

    part: str
    point: Point | None = None

    @property
    def name(self) -> str:
        return f"{self.part}/{self.point}" if self.point else self.part

    @property
    def least_bytes(self) -> int:
        """Of a softmax in float32."""
        assert self.point is not None
        return 8 * self.point.rows * self.point.width


def target_for(card: str) -> Target:
    """With the GPU's shipped profile, or else the reference's."""
    costs = devices.shipped_for(card) or devices.reference()
    return Target(None, costs.profile.limits, costs)


def swept_seconds(results: Results, part: str, point: Point) -> dict[Schedule, float]:
    """The time of each schedule that gave the right answer."""
    sweep = results.at(Case(part, point).name).sweep
    return {parsed(text): ms / 1e3 for text, ms in sweep.items() if not isinstance(ms, str)}


_ROW_COUNTS = (1, 3, 8, 32, 100, 256, 700, 2048, 8192, 30000, 131072)
# One width is drawn from each band, so that every function covers the plane.
_WIDTH_BANDS = ((16, 200), (200, 2500), (2500, 20000), (20000, 160000), (160000, 3_000_000))
_ROW_COUNTS_PER_WIDTH = 4
_FEWEST_ELEMENTS, _MOST_ELEMENTS = 2**12, 2**27


def _drawn(*cases: tuple[str, str, bool]) -> Iterator[Point]:
    """A case is a function, a dtype, and whether its widths are odd. Each has its own seed."""
    for function, dtype, is_odd in cases:
        draw = random.Random(f"{function} {dtype} {is_odd}")
        for low, high in _WIDTH_BANDS:
            width = int(low * (high / low) ** draw.random())
            # Even widths are like real ones: a small multiple of a power of two.
            width = width | 1 if is_odd else width & -max(8, 2 ** (width.bit_length() - 3))
            counts = [rows for rows in _ROW_COUNTS if _FEWEST_ELEMENTS <= rows * width <= _MOST_ELEMENTS]
            for rows in sorted(draw.sample(counts, min(len(counts), _ROW_COUNTS_PER_WIDTH))):
                yield Point(function, rows, width, dtype)


_LARGE_WIDTH_BANDS = ((8, 50), (50, 400), (400, 3000), (3000, 25000), (25000, 200000), (200000, 2**21))
_MEBIBYTE_BANDS = ((2, 8), (8, 32), (32, 128), (128, 512))  # of one input
_SHORT_RUNS, _PADDING = (2, 40), 3


def _large(function: str, dtype: str, layout: str, bands: Iterable[int] = range(6)) -> list[Point]:
    """Four sizes at a width from each band, since they can share kernels.

    `layout` has any of the words odd and sliced, and for strided rows one of columns, images and thin.
    """
    draw, words = random.Random(f"{function} {dtype} {layout}"), layout.split()

    def between(low: float, high: float) -> int:
        length = int(low * (high / low) ** draw.random())
        return length | 1 if "odd" in words else length & -(2 ** max(0, length.bit_length() - 3))

    def point(width: int, mebibytes: tuple[int, int]) -> Point:
        elements = between(*(each << 20 for each in mebibytes)) // np.dtype(dtype).itemsize
        rows, run = max(2, elements // width), 1
        if "columns" in words:
            run = rows = between(rows, rows)
        elif "images" in words:
            run = between(min(rows, _SHORT_RUNS[1]), rows)
        elif "thin" in words:
            run = between(_SHORT_RUNS[0], min(rows, _SHORT_RUNS[1]))
        return Point(function, max(1, rows // run) * run, width, dtype, run, _PADDING * ("sliced" in words))

    widths = [between(*_LARGE_WIDTH_BANDS[band]) for band in bands]
    return [point(width, size) for width in widths for size in _MEBIBYTE_BANDS]


def _at(function: str, dtype: str, widths: Iterable[int], row_counts: Sequence[int]) -> list[Point]:
    return [Point(function, rows, width, dtype) for width in widths for rows in row_counts]


PAPER = [Point(point.workload, point.rows, point.width) for point in MAIN_POINTS]
# The paper's negative controls that are row functions: an elementwise one, and one with a scalar output.
CONTROLS = [
    Point(function, 4096, width) for function in ("gate", "sum_of_squares") for width in (4096, 65536)
]
SOFTMAX_GIBIBYTE = [Point("softmax", 2**28 // 2**power, 2**power) for power in range(7, 19)]
SOFTMAX_HUGE = [Point("softmax", 1, 2**24), Point("softmax", 32, 2**22)]
TRAFFIC = [point for point in PAPER if point.width == HEADLINE_WIDTH]

_BATCHES = (1, 8, 16, 32, 64, 128, 256, 512, 1024)  # of a language model's logits

# Neighbours share kernels, and the kinds take turns, so that a run that is cut short has some of each.
FIT = [
    *PAPER,
    *CONTROLS,
    # The shipped ops. The norms are held out, and `bench sums` has their gradients.
    *_at("cross_entropy", "bfloat16", (32000, 50257, 128256, 262144), (256, 1024, 4096)),
    *_at("jsd", "bfloat16", (50257, 151936), (256, 2048)),
    *_at("filter_logits", "float32", (32000, 151936), _BATCHES),
    *_at("quantize_rows", "float32", (50257,), (512, 4096)),
    *_at("entropy", "bfloat16", (128256, 163840, 201088), (300, 3000)),
    *_at("softmax", "float32", (1_500_000, 2_000_000, 2_500_000, 3_500_000), (75,)),
    *_large("softmax", "float32", "columns"),
    *_drawn(("softmax", "float32", False)),
    *SOFTMAX_GIBIBYTE,
    *SOFTMAX_HUGE,
    *_at("softmax", "float32", (600_000, 2**20, 2**21, 6_000_000), (6, 40)),
    *_large("variance", "bfloat16", "images"),
    *_large("z_score", "float32", "sliced"),
    *_drawn(("softmax", "bfloat16", True)),
    *_at("softmax", "bfloat16", (13, 197, 2_500_001), (24,)),
    *_at("softmax", "bfloat16", (13, 197), (200_000, 1_000_000)),
    *_large("cumsum", "float32", "dense"),
    *_large("top_probability", "bfloat16", "odd", (1, 3, 4, 5)),
    *_large("z_score", "bfloat16", "odd columns", (0, 2, 3, 4, 5)),
    *_at("z_score", "float32", (9, 30, 75, 333), (20_000, 300_000)),
    *_drawn(("variance", "float32", True)),
    *_large("entropy", "bfloat16", "dense"),
    *_large("softmax_logits_backward", "float32", "thin"),
    *_drawn(("layer_norm_backward", "float32", True), ("softmax", "bfloat16", False)),
    *_large("argmax", "float16", "odd"),
    *_large("cumsum", "float32", "images", (0, 2, 3, 5)),
    *_drawn(("scaled_tanh", "bfloat16", False), ("sum_of_squares", "float32", False)),
    *_large("entropy", "float32", "sliced images", (0, 1, 3, 4)),
    *_large("z_score", "float64", "odd"),
    *_at("top_k", "float32", (32000, 151936), _BATCHES),
    *(
        each
        for name in ("sample", "sample_top_p", "sample_top_k")
        for each in _at(name, "float32", (151936,), _BATCHES)
    ),
    *_at("top_k", "bfloat16", (128256,), (1, 16, 64, 256, 2048)),
    *_large("top_probability", "float32", "images", (2, 4)),
    *_at("softmax_logits_backward", "bfloat16", (21, 99, 450), (30_000, 400_000)),
    *_at("softmax_logits_backward", "float32", (400_000, 1_200_000), (5, 60)),
    *_large("median", "float32", "dense", (1, 3, 4)),
    *_large("argmax", "float32", "odd images", (0, 2, 4, 5)),
    *_drawn(("quantize_rows", "float32", False), ("gate", "float32", False)),
    *_large("softmax", "float16", "odd sliced thin", (0, 1, 3, 5)),
    *_large("variance", "bfloat16", "sliced"),
    *_large("z_score", "float64", "images", (1, 2, 4)),
    *_drawn(("pearson_backward", "float32", False), ("lars_step", "float32", False)),
    *_large("cumsum", "bfloat16", "odd sliced", (0, 2, 4)),
    *_large("top_probability", "float64", "dense", (1, 5)),
    *_large("entropy", "float64", "thin", (4,)),
    *(
        Point(p.workload, p.rows, p.width, p.dtype)
        for p in EXTRA_POINTS
        if p.workload == "layer_norm_backward"
    ),
    # More of each layout, so that none is known from one function alone.
    *_large("z_score", "float32", "columns", (1, 2, 4)),
    *_large("softmax", "bfloat16", "images", (0, 2, 3)),
    *_large("scaled_tanh", "float32", "odd", (1, 2, 3, 4)),
    *_large("variance", "float32", "odd columns", (1, 3, 5)),
    *_large("softmax_logits_backward", "bfloat16", "dense", (1, 2, 3, 4)),
    *_large("top_probability", "float16", "odd thin", (1, 4)),
    *_large("softmax", "float32", "odd images", (1, 3, 4)),
    *_large("z_score", "float16", "thin", (2, 4)),
    *_large("layer_norm_backward", "bfloat16", "dense", (1, 2, 3)),
    *_large("sum_of_squares", "float64", "columns", (1, 3)),
    *_large("softmax_logits_backward", "bfloat16", "sliced columns", (2, 3)),
    *_large("softmax", "float64", "sliced", (1, 3, 4)),
    *_large("cumsum", "bfloat16", "odd columns", (1, 3)),
    *_large("argmax", "float32", "dense", (1, 3, 5)),
    # Functions of two arrays, and narrow rows that are not dense.
    *_large("softmax_logits_backward", "float32", "columns", (0, 1, 2, 4)),
    *_large("softmax_logits_backward", "float16", "odd columns", (0, 1, 4)),
    *_large("softmax_logits_backward", "float32", "sliced columns", (1, 4, 5)),
    *_large("dot", "float32", "dense", (1, 3, 4, 5)),
    *_large("dot", "float32", "thin", (0, 1, 3)),
    *_large("dot", "float64", "images", (1, 3)),
    *_large("z_score", "float64", "sliced", (0, 2, 3)),
    *_large("cumsum", "bfloat16", "thin", (2, 5)),
    *_large("cumsum", "float32", "sliced", (0, 1, 4, 5)),
]
# No function here is in FIT.
HELD_OUT = [
    *_drawn(
        ("log_softmax", "bfloat16", False),
        ("logsumexp", "bfloat16", True),
        ("rms_norm", "float32", True),
        ("layer_norm", "bfloat16", False),
        ("add_and_normalise", "bfloat16", False),
        ("cosine", "float32", False),
        ("min_max_scale", "float32", True),
        ("distillation_gradient", "float32", False),
    ),
    *_large("log_softmax", "float32", "columns", (1, 3)),
    *_large("logsumexp", "bfloat16", "odd images", (0, 4)),
    *_large("min_max_scale", "float16", "sliced thin", (2,)),
    *_large("cosine", "float64", "images", (2,)),
    *_large("min_max_scale", "float64", "sliced", (0, 3)),
    *_at("log_softmax", "float32", (1_500_000,), (12, 64)),
    *_large("running_maximum", "float32", "odd", (1, 4)),
    *_large("nearest", "float32", "dense", (0, 4)),
    *_large("divergence", "float32", "dense", (2, 4)),
    *_large("upper_quartile", "float32", "dense", (3,)),
]
# The parts that are swept. The workloads are for GPUs other than the H100.
SWEPT = {"fit": list(dict.fromkeys(FIT)), "held-out": list(dict.fromkeys(HELD_OUT)), "workloads": PAPER}
