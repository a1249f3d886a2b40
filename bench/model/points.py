"""The shapes that are swept: those that the model is fitted to, and those that judge it."""

import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bench.harness.results import Results
from bench.harness.schedules import parsed
from bench.model.functions import FUNCTIONS
from bench.rows.points import EXTRA_POINTS, HEADLINE_WIDTH, MAIN_POINTS, argument_shape
from credit_numba import Schedule
from credit_numba.kernel.buffer import blank
from credit_numba.rowwise.function import row_function
from credit_numba.rowwise.runtime.plan import Plan, Target, target_of

REFERENCE = target_of(None)
NEAR = 0.03  # a choice that is so close to the best counts as right


class Point(NamedTuple):
    function: str
    rows: int
    width: int
    dtype: str = "float32"

    def __str__(self) -> str:
        return f"{self.function}-{self.rows}x{self.width}-{self.dtype}"

    def shapes(self) -> list[tuple[int, ...]]:
        return [argument_shape(kind, self.rows, self.width) for kind in FUNCTIONS[self.function].arguments]

    def arguments(self) -> dict[str, Any]:
        """Layouts with no memory, which are enough to plan and compile."""
        blanks = tuple(blank(shape, np.dtype(self.dtype)) for shape in self.shapes())
        return row_function(FUNCTIONS[self.function].op).take(blanks, {})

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


PAPER = [Point(point.workload, point.rows, point.width) for point in MAIN_POINTS]
# The paper's negative controls that are row functions: an elementwise one, and one with a scalar output.
CONTROLS = [
    Point(function, 4096, width) for function in ("gate", "sum_of_squares") for width in (4096, 65536)
]
SOFTMAX_GIBIBYTE = [Point("softmax", 2**28 // 2**power, 2**power) for power in range(7, 19)]
SOFTMAX_HUGE = [Point("softmax", 1, 2**24), Point("softmax", 32, 2**22)]
TRAFFIC = [point for point in PAPER if point.width == HEADLINE_WIDTH]

FIT = [
    *PAPER,
    *CONTROLS,
    *(
        Point(p.workload, p.rows, p.width, p.dtype)
        for p in EXTRA_POINTS
        if p.workload == "layer_norm_backward"
    ),
    *SOFTMAX_GIBIBYTE,
    *SOFTMAX_HUGE,
    *_drawn(
        ("softmax", "float32", False),
        ("softmax", "bfloat16", False),
        ("softmax", "bfloat16", True),
        ("layer_norm_backward", "float32", False),
        ("layer_norm_backward", "float32", True),
        ("pearson_backward", "float32", False),
        ("weighted_variance_backward", "float32", False),
        ("lars_step", "float32", False),
        ("quantize_rows", "float32", False),
        ("variance", "float32", True),
        ("gate", "float32", False),
        ("sum_of_squares", "float32", False),
        ("scaled_tanh", "bfloat16", False),
    ),
]
# No function here is in FIT.
HELD_OUT = list(
    _drawn(
        ("log_softmax", "bfloat16", False),
        ("logsumexp", "bfloat16", True),
        ("rms_norm", "float32", True),
        ("layer_norm", "bfloat16", False),
        ("add_and_normalise", "bfloat16", False),
        ("cosine", "float32", False),
        ("min_max_scale", "float32", True),
        ("distillation_gradient", "float32", False),
    )
)
