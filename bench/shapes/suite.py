"""Row functions on any axis, layout and shape, beside torch.compile."""

import math
from collections.abc import Sequence

import torch

from bench.harness.contest import Contest, Form, Verdict, WrongAnswerError
from bench.harness.inductor import compiled
from bench.harness.schedules import spelled
from bench.harness.timing import Call, Tensors, as_tuple
from bench.ops.forms import output_and_gradients
from bench.ops.formulas import group_norm
from bench.ops.jobs import EPS, GROUPS
from bench.rows.check import CHUNK_ELEMENTS, TOLERANCES
from bench.shapes.functions import OURS, TAKE_TWO, TORCH
from bench.shapes.points import CORNERS, PASSES, RANDOM, Point
from credit_numba import Schedule, ops

_PADDING = 3  # columns that a sliced array skips
_TUNED = 8  # as many schedules as `op.tune` times


class Shapes(Contest):
    """Time row functions beside torch.compile, at hard corners and at 100 points drawn at random.

    The draws are over function, dtype, axis, layout and shape. Its parts are corner and random.
    """

    least_calls = 2

    def points(self) -> Sequence[Point]:
        return CORNERS + RANDOM

    def contenders(self, point: Point) -> Sequence[str]:
        is_tuned = point.part == "corner" and point.function in PASSES
        return ["ours", *["ours:tuned"] * is_tuned, "compile"]

    def forms(self, point: Point, contender: str) -> list[Form]:
        if contender == "ours:tuned":
            # Not `op.tune` itself, which would save its choice for the default call to find.
            facts = OURS[point.function].explain(*self.inputs(point), axis=point.axis).as_dict()
            schedules = [Schedule(**each["schedule"]) for each in facts["candidates"][:_TUNED]]
            return [Form(_our_forward(point, each), spelled(each)) for each in schedules]
        forward = _our_forward(point) if contender == "ours" else compiled(_torch_forward(point))
        return [Form(_whole(point, forward), tunes=contender == "compile")]

    def inputs(self, point: Point) -> Tensors:
        if point.function in PASSES:
            arrays = tuple(self._array(point) for _ in range(1 + (point.function in TAKE_TWO)))
            if point.function == "softmax_backward":
                arrays[0].abs_().div_(point.shape[point.axis])  # like probabilities
            return arrays
        x = self._array(point)
        weight, bias = (x.new_empty(x.shape[1]).uniform_(0.5, 1.5) for _ in range(2))
        return (x, weight, bias) if point.function == "group_norm" else (x, weight, bias, self._array(point))

    def _array(self, point: Point) -> torch.Tensor:
        axes = list(range(len(point.shape)))
        order = {"F": axes[::-1], "channels_last": [0, *axes[2:], 1]}.get(point.layout, axes)
        *leading, last = (point.shape[axis] for axis in order)
        padded = last + _PADDING * (point.layout == "sliced")
        array = torch.empty(*leading, padded, dtype=getattr(torch, point.dtype), device=self.device)
        # Off zero, so that a mean left out shows. A running sum of those would overflow float16.
        array.normal_(0.0 if point.function == "cumsum" else 0.5, 1.0)
        return array[..., :last].permute([order.index(axis) for axis in axes])

    def check(self, point: Point, contender: str, inputs: list[Tensors], outputs: list[Tensors]) -> Verdict:
        """The last set, against float64 in norm, and in pieces along the longest other axis."""
        given, found, reference = inputs[-1], outputs[-1], _whole(point, _torch_forward(point))
        free = max((at for at in range(len(point.shape)) if at != point.axis), key=point.shape.__getitem__)
        step = max(1, CHUNK_ELEMENTS * point.shape[free] // math.prod(point.shape))

        def pieces(arrays: Tensors) -> list[Tensors]:
            if point.function not in PASSES:
                return [arrays]
            is_reduced = arrays[0].ndim < len(point.shape)
            axis = free - (is_reduced and point.axis < free)
            return list(zip(*(each.split(step, axis) for each in arrays), strict=True))

        # For each output, the squares of the truth, of its error, and of what rounding alone would lose.
        squares = torch.zeros(len(found), 3, dtype=torch.float64, device=self.device)
        for own, results in zip(pieces(given), pieces(found), strict=True):
            truths = as_tuple(reference(*(each.double() for each in own)))
            for sums, result, truth in zip(squares, results, truths, strict=True):
                if result.shape != truth.shape:
                    raise WrongAnswerError(f"returned the shape {result.shape}, not {truth.shape}")
                rounded = truth.to(given[0].dtype) if truth.is_floating_point() else truth
                terms = truth, result - truth, rounded - truth
                sums += torch.stack([each.double().square().sum() for each in terms])
        errors, roundings = (squares[:, 1:] / squares[:, :1]).sqrt().T
        # Rounding loses more than the tolerance where float16 is subnormal, as in a wide softmax.
        limits = (1.25 * roundings).clamp(min=TOLERANCES[given[0].dtype] * (point.function != "argmax"))
        return {str(at): error for at, error in enumerate(errors.tolist())}, bool((errors <= limits).all())


def _our_forward(point: Point, schedule: Schedule | None = None) -> Call:
    if point.function not in PASSES:
        return lambda x, weight, bias: ops.group_norm(x, GROUPS, weight, bias, eps=EPS, activation="silu")
    op, axis = OURS[point.function], point.axis
    return lambda *inputs: op(*inputs, axis=axis, schedule=schedule)


def _torch_forward(point: Point) -> Call:
    if point.function not in PASSES:
        return group_norm
    formula, axis = TORCH[point.function], point.axis
    return lambda *inputs: formula(*inputs, axis)


def _whole(point: Point, forward: Call) -> Call:
    if point.function == "group_norm_gradients":
        return lambda *inputs: output_and_gradients(forward, *inputs)
    return forward
