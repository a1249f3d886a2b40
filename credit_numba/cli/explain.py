"""`credit explain`."""

import argparse
import contextlib
import inspect
import json
import pkgutil
import sys
from typing import Any

import numpy as np

from credit_numba import ops
from credit_numba.cli.progress import working
from credit_numba.errors import ArgumentError, CreditError, RowFunctionError
from credit_numba.intrinsics.convert import FLOAT_DTYPES, INT64
from credit_numba.kernel.buffer import blank
from credit_numba.kernel.integers import as_count
from credit_numba.ops.references import WORKLOADS, sample_arguments
from credit_numba.rowwise.explain.facts import Explanation
from credit_numba.rowwise.function import is_row_function, row_function
from credit_numba.rowwise.op import Op
from credit_numba.rowwise.schedule import Schedule

_DTYPES = {dtype.name: dtype for dtype in FLOAT_DTYPES}
_SHORT_NAMES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_MOST_ELEMENTS = 2**48
_TOP_K, _TOP_P = 50, 0.9
_POSITIONAL_ONLY = inspect.Parameter.POSITIONAL_ONLY
ROW_OPS = [name for name in ops.__all__ if isinstance(getattr(ops, name), Op)]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "op",
        metavar="OP",
        help=f"one of {', '.join(ROW_OPS)}; or MODULE:NAME of a row function that takes float arrays. "
        f"topk, filter_logits and sample keep {_TOP_K} elements, and the last two have a top_p of {_TOP_P}",
    )
    add("--rows", type=int, required=True, metavar="M", help="how many rows")
    add("--cols", type=int, required=True, metavar="N", help="the width of a row")
    add(
        "--dtype",
        type=lambda name: _SHORT_NAMES.get(name, name),
        choices=_DTYPES,
        default="float32",
        help="default: %(default)s",
    )
    add("--device", help="h100, h200 or a profile's path (default: this machine's GPU, or else h100)")
    add("--batch-invariant", action="store_true", help="explain the schedule of that mode")
    add("--json", action="store_true", help="print JSON, with the choice under `schedule`")
    add("--plot", metavar="FILE", help="also draw the predicted time against the width")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    shape = options.rows, options.cols
    for flag, length in zip(("--rows", "--cols"), shape, strict=True):
        as_count(flag, length)
    if options.rows * options.cols > _MOST_ELEMENTS:
        raise ArgumentError("--rows times --cols is over the limit of 2**48 elements; use a smaller shape")
    with contextlib.redirect_stdout(sys.stderr):  # what a user's module prints is no part of the report
        explanation = _explain(*_find(options.op, shape, _DTYPES[options.dtype]), options)
    if options.plot:
        with working(f"drawing {options.plot}"):
            explanation.plot(options.plot)
    print(json.dumps(explanation.as_dict(), indent=1) if options.json else explanation)
    return 0


def _explain(function: Op, arguments: dict[str, Any], options: argparse.Namespace) -> Explanation:
    schedule = Schedule(batch_invariant=options.batch_invariant)
    parameters = inspect.signature(function).parameters
    named = {name: arguments[name] for name in arguments if parameters[name].kind != _POSITIONAL_ONLY}
    positional = [arguments[name] for name in arguments if name not in named]
    try:
        return function.explain(*positional, **named, schedule=schedule, device=options.device)
    except Exception as error:  # the function's body may raise anything
        if isinstance(error, CreditError) and not isinstance(error, RowFunctionError):
            raise
        raise RowFunctionError(
            f"{error if isinstance(error, RowFunctionError) else _one_line(error)}\n"
            f"This command passes float arrays for {', '.join(arguments)}. "
            f"For other arguments, call {function.__name__}.explain(...) in Python."
        ) from error


def _one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def _find(name: str, shape: tuple[int, int], dtype: np.dtype) -> tuple[Op, dict[str, Any]]:
    """The function, and the arguments that it needs. Only their layouts matter, so they have no memory."""
    function = getattr(ops, name) if name in ROW_OPS else _imported(name)
    parameters = inspect.signature(function).parameters
    if name in WORKLOADS:
        lengths = dict(zip(sample := (2, 3), shape, strict=True))
        shapes = [
            tuple(lengths[n] for n in each.shape) for each in sample_arguments(name, sample, np.float32)
        ]
        return function, {name: blank(each, dtype) for name, each in zip(parameters, shapes, strict=False)}
    if function is ops.group_norm:
        return function, {"x": blank((shape[0], 1, shape[1]), dtype), "groups": 1}
    if function is ops.topk:
        return function, {"x": blank(shape, dtype), "k": min(_TOP_K, shape[1])}
    if function in (ops.filter_logits, ops.sample):
        seed = {"seed": 0} if function is ops.sample else {}
        return function, {"logits": blank(shape, dtype), "top_k": _TOP_K, "top_p": _TOP_P} | seed
    rules = row_function(function).definition.rules
    per_row = blank(shape[:1], INT64 if name in ROW_OPS else dtype)
    return function, {
        each.name: per_row
        if each.name in (*rules.per_row, *rules.per_row_if_integer)
        else blank(shape, dtype)
        for each in parameters.values()
        if each.default is each.empty
    }


def _imported(name: str) -> Any:
    usage = f"use one of {', '.join(ROW_OPS)}, or MODULE:NAME of a function under credit.rowwise"
    if ":" not in name:
        raise ArgumentError(f"OP is {name!r}; {usage}")
    sys.path.insert(0, ".")  # as `python -m` has it
    try:
        function = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:  # importing runs the module
        advice = usage if isinstance(error, ImportError | AttributeError | ValueError) else "mend the module"
        raise ArgumentError(
            f"OP is {name!r}, which cannot be imported ({_one_line(error)}); {advice}"
        ) from None
    if not is_row_function(function):
        raise ArgumentError(f"OP is {name!r}, which is no row function; {usage}")
    return function
