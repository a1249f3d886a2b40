"""`credit explain`."""

import argparse
import inspect
import json
import pkgutil
import sys
from typing import Any

import numpy as np

from credit_numba import ops
from credit_numba.errors import ArgumentError
from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.kernel.buffer import Buffer, dense_strides
from credit_numba.ops.references import sample_arguments
from credit_numba.rowwise.function import RowFunction
from credit_numba.rowwise.schedule import Schedule

_DTYPES = {dtype.name: dtype for dtype in FLOAT_DTYPES}
_SHORT_NAMES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_MOST_ELEMENTS = 2**48


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "op",
        metavar="OP",
        help=f"one of {', '.join(ops.__all__)}; or MODULE:NAME of a row function that takes float arrays",
    )
    add("--rows", type=int, required=True, metavar="M")
    add("--cols", type=int, required=True, metavar="N")
    add("--dtype", type=lambda name: _SHORT_NAMES.get(name, name), choices=_DTYPES, default="float32")
    add("--device", help="h100, or a profile's path (default: this machine's GPU, or else h100)")
    add("--batch-invariant", action="store_true", help="explain the schedule of that mode")
    add("--json", action="store_true", help="print JSON, with the choice under `schedule`")
    add("--plot", metavar="FILE", help="also draw the predicted time against the width")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    shape = options.rows, options.cols
    for flag, length in zip(("--rows", "--cols"), shape, strict=True):
        if length < 1:
            raise ArgumentError(f"{flag} is {length}; it must be 1 or more")
    if options.rows * options.cols > _MOST_ELEMENTS:
        raise ArgumentError("--rows times --cols is over the limit of 2**48 elements; use a smaller shape")
    function, shapes = _find(options.op, shape)
    dtype = _DTYPES[options.dtype]
    # Only the layouts matter, so the arrays have no memory.
    arrays = {
        name: Buffer(0, each, dense_strides(each, dtype.itemsize), dtype) for name, each in shapes.items()
    }
    schedule = Schedule(batch_invariant=options.batch_invariant)
    explanation = function._explain(function._take((), arrays), schedule, options.device)
    if options.plot:
        explanation.plot(options.plot)
    print(json.dumps(explanation.as_dict(), indent=1) if options.json else explanation)
    return 0


def _find(name: str, shape: tuple[int, int]) -> tuple[RowFunction, dict[str, tuple[int, ...]]]:
    """The function, and the shape of each array that it needs."""
    if name in ops.__all__:
        function, sample = getattr(ops, name), (2, 3)
        lengths = dict(zip(sample, shape, strict=True))
        shapes = [
            tuple(lengths[n] for n in each.shape) for each in sample_arguments(name, sample, np.float32)
        ]
        return function, dict(zip(inspect.signature(function).parameters, shapes, strict=False))
    function = _imported(name)
    needed = [
        each.name for each in inspect.signature(function).parameters.values() if each.default is each.empty
    ]
    return function, {name: shape[:1] if name in function._per_row else shape for name in needed}


def _imported(name: str) -> Any:
    usage = f"use one of {', '.join(ops.__all__)}, or MODULE:NAME of a function under credit.rowwise"
    if ":" not in name:
        raise ArgumentError(f"OP is {name!r}; {usage}")
    sys.path.append(".")  # as `python -m` has it
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ArgumentError(f"OP is {name!r}, which cannot be imported ({error}); {usage}") from None
    if not isinstance(function, RowFunction):
        raise ArgumentError(f"OP is {name!r}, which is no row function; {usage}")
    return function
