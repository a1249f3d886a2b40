"""Runs the reference, judges results by it, and notices when no case could have failed."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.intrinsics.convert import FLOAT32, FLOAT64
from credit_numba.intrinsics.device_function import DeviceFunction
from credit_numba.rowwise.function import is_row_function
from credit_numba.testing.compare import TOLERANCES, check_tolerance, mismatch, norm

# Scaling every input alike gives fresh rounding errors, and keeps ties, zeros and signs.
_NEARBY_SCALES = [1 + step / 3001 for step in range(6)]
_ROUNDING_MARGIN = 8
_FLOAT64_OVER_FLOAT32 = 2.0**-29  # the ratio of their rounding errors
# A case that needs more slack than this share of its result's norm proves nothing.
_TELLING_SLACK = 0.01


class Reference:
    """`keywords` names the arguments that are passed by name."""

    def __init__(self, function: Any, tolerance: float | None, keywords: tuple[str, ...] = ()) -> None:
        if not callable(function) or is_row_function(function) or isinstance(function, DeviceFunction):
            raise ArgumentTypeError(
                f"reference is {function!r}; pass a plain NumPy function, written apart from what it checks"
            )
        check_tolerance(tolerance)
        self._function: Callable[..., Any] = function
        self._tolerance, self._keywords = tolerance, keywords
        self._tested: dict[str, bool] = {}

    def compare(
        self, inputs: Mapping[str, Any], results: Mapping[str, np.ndarray], before: Mapping[str, np.ndarray]
    ) -> None:
        """`before` has what a result held before the launch, if anything."""
        __tracebackhide__ = True
        references = self._evaluate(inputs, FLOAT64)
        if all(expected is None for expected in references):
            raise ArgumentError(f"reference returned nothing; return the values of {', '.join(results)}")
        if len(references) != len(results):
            raise ArgumentError(
                f"reference returned {len(references)} values for {', '.join(results)}; "
                "return one array for each, as a tuple if there are several"
            )
        for position, ((name, actual), expected) in enumerate(zip(results.items(), references, strict=True)):
            if expected is None:
                continue
            slack, problem = 0.0, mismatch(actual, expected, self._tolerance)
            if problem and self._tolerance is None and actual.dtype in TOLERANCES:
                slack = self._rounding_error(inputs, position) * _ROUNDING_MARGIN
                slack *= _FLOAT64_OVER_FLOAT32 if actual.dtype == FLOAT64 else 1
                problem = mismatch(actual, expected, None, slack=slack)
            if problem:
                raise AssertionError(f"{name} {problem}")
            finite = expected[np.isfinite(expected)].astype(FLOAT64)
            idle_would_pass = name in before and not mismatch(before[name], expected, self._tolerance)
            telling = finite.size > 0 and slack <= _TELLING_SLACK * norm(finite) and not idle_would_pass
            self._tested[name] = self._tested.get(name, False) or telling

    def require_evidence(self) -> None:
        if untested := [name for name, tested in self._tested.items() if not tested]:
            raise ArgumentError(
                f"no case tested {untested[0]}: its reference was always empty, not finite, lost in "
                "rounding, or what the array held before the launch; change sizes, values or examples"
            )

    def _evaluate(self, inputs: Mapping[str, Any], dtype: np.dtype) -> list[np.ndarray | None]:
        given = {name: _floats_as(dtype, value) for name, value in inputs.items()}
        named = {name: given.pop(name) for name in self._keywords}
        with np.errstate(all="ignore"):
            returned = self._function(*given.values(), **named)
        listed = returned if isinstance(returned, tuple) else (returned,)
        return [None if each is None else np.asarray(each) for each in listed]

    def _rounding_error(self, inputs: Mapping[str, Any], position: int) -> float:
        """What the reference itself loses in float32. No kernel does better where a result cancels."""
        errors = [0.0]
        for scale in _NEARBY_SCALES:
            # A reference that cannot take these inputs earns no slack.
            with np.errstate(all="ignore"), contextlib.suppress(Exception):
                nearby = {name: _floats_as(FLOAT32, value, scale) for name, value in inputs.items()}
                rough, exact = (self._evaluate(nearby, dtype)[position] for dtype in (FLOAT32, FLOAT64))
                difference = np.asarray(rough, FLOAT64) - np.asarray(exact, FLOAT64)
                errors.append(norm(difference[np.isfinite(difference)]))
        return max(errors)


def _floats_as(dtype: np.dtype, value: Any, scale: float = 1.0) -> Any:
    """Arrays are copied, so that a reference may work in place."""
    if not isinstance(value, np.ndarray):
        return value
    return np.array(value.astype(FLOAT64) * scale, dtype) if value.dtype in TOLERANCES else value.copy()


def assert_unchanged(before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    __tracebackhide__ = True
    for name, value in before.items():
        if isinstance(value, np.ndarray) and value.tobytes() != after[name].tobytes():
            raise AssertionError(
                f"the input {name} was overwritten; if a kernel should, describe it as InOut"
            )
