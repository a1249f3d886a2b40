"""Refuses a body that draws random numbers, reads a clock, calls `type` on a traced value, or uses autograd.

A body runs once, when it is traced, so a random number would be frozen into its kernel. None of these goes
through a tracer, and so the body runs under a profiling hook.
"""

import dis
import functools
import gc
import inspect
import itertools
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from credit_numba.errors import CreditError, RowFunctionError
from credit_numba.kernel.nested import leaves
from credit_numba.location import is_in_package
from credit_numba.rowwise.frontend.graph import tracing

RANDOM = (
    "a row function is traced once, so a random number drawn in it would be the same for every row and call; "
    "use credit.default_rng(seed) in the body, or draw the numbers outside and pass them as an argument"
)
_CLOCK = (
    "a row function is traced once, so the time read in it would never change; "
    "read it outside, and pass it as an argument"
)
_JAX = "a body cannot compute with JAX; use NumPy's functions, and pass JAX's arrays as arguments"
_TYPE = "`type` would see a stand-in for the array or number; use isinstance, which answers as in NumPy"
# PyTorch's Python that cannot take a traced value, by its module and its function.
_REFUSED_IN_TORCH = {
    r"torch\.distributions.*": "torch.distributions cannot take a row function's values; write the formula, "
    "as in -(x.softmax(-1) * x.log_softmax(-1)).sum(-1) for an entropy",
    r"torch\.autograd\.function:apply": "the backward of a torch.autograd.Function cannot be traced; "
    "write it as credit.custom_grad(forward, backward)",
    r"torch\.utils\.checkpoint:checkpoint": "a row function's gradient always recomputes its body; "
    "call the function itself, with no checkpoint",
    r"torch\._functorch\.apis:.*": "torch.func and vmap cannot take a row function's values; "
    "apply them to the row function itself",
}
_GRAD_MODE = (
    "one trace serves calls with and without gradients, so it cannot read the grad mode; "
    "read it outside, and pass it as an argument"
)

# Functions written in C, by qualified name.
_DRAWS = re.compile(
    r"\w*Random\.(random|getrandbits)|posix\.(urandom|getrandom)|nt\.urandom|"
    r"(torch[\w.]*|Tensor\w*|_VariableFunctionsClass)\.(rand\w*|\w*dropout_?|(bernoulli|multinomial|binomial|poisson"
    r"|normal|uniform|exponential|geometric|cauchy|log_normal|_standard_gamma|_sample_dirichlet)_?)"
)
_CLOCKS = re.compile(
    r"time\.(time|monotonic|perf_counter|process_time|thread_time|clock_gettime|localtime|gmtime)(_ns)?"
    r"|date(time)?\.(now|utcnow|today)"
)
# What these do on the way, such as stamping a log record, is no part of the result.
_BYSTANDERS = ("importlib", "_frozen_importlib", "logging", "warnings", "tempfile", "weakref", "tqdm")
_GENERATORS = (np.random.RandomState, np.random.Generator, np.random.BitGenerator)
_TRACED = np.lib.mixins.NDArrayOperatorsMixin  # the base of `Tracer`
_MEMO = type(functools.cache(len))
_MOST_SEARCHED = 2000  # objects, from one function's variables


class Wrapper:
    """It passes every attribute on to another object, in which the search for generators must look."""

    __slots__ = ("_target",)

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "_target", target)

    def target(self) -> Any:
        return object.__getattribute__(self, "_target")


def run_pure(body: Callable[[dict[str, Any]], Any], stand_ins: dict[str, Any], graph: Any) -> Any:
    previous: Any = sys.getprofile()
    watch = _Watch(previous if callable(previous) else None)
    outer = tracing.set(graph)
    sys.setprofile(watch)
    try:
        return body(stand_ins)
    except (TypeError, ValueError) as error:
        # NumPy's compiled code may put an error of its own in place of a refusal.
        if graph.refusal is None or isinstance(error, CreditError):
            raise
        raise graph.refusal from None
    finally:
        sys.setprofile(watch.previous)
        tracing.reset(outer)
        if watch.previous is not previous:
            previous.enable()  # cProfile, whose hook is in C
        watch.check_generators()
        if watch.problem is not None:
            raise RowFunctionError(watch.problem) from None


def unwatched(function: Callable[..., Any]) -> Callable[..., Any]:
    """For tracing's own functions, which the hook would make ten times slower."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if not isinstance(watch := sys.getprofile(), _Watch):
            return function(*arguments, **keywords)
        sys.setprofile(watch.previous)
        try:
            return function(*arguments, **keywords)
        finally:
            sys.setprofile(watch)

    return call


class _Watch:
    def __init__(self, previous: Any) -> None:
        self.previous = previous
        self.problem: str | None = None
        self._bystander: FrameType | None = None
        # NumPy's generators are compiled code that no hook sees, so their states are compared instead.
        self._generators: dict[int, tuple[Any, bytes, CodeType]] = {}
        self._searched: dict[CodeType, dict[int, Any]] = {}  # what each function is known to reach

    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        if self.previous is not None:
            self.previous(frame, event, argument)
        if is_in_package(frame.f_code) or _is_generated(frame):
            return
        if self._bystander is not None:
            self._bystander = None if event == "return" and frame is self._bystander else self._bystander
        elif event == "call":
            self._enter(frame)
        elif event == "return" and not _is_library(frame):
            self._check_type_calls(frame)
        elif event == "c_call":
            name = (
                f"{argument.__module__}.{argument.__name__}" if argument.__module__ else argument.__qualname__
            )
            if _DRAWS.fullmatch(name):
                self._report(frame, RANDOM)
            elif _CLOCKS.fullmatch(name):
                self._report(frame, _CLOCK)
            elif name == "torch.is_grad_enabled" and not _module(frame).startswith("torch."):
                self._report(frame, _GRAD_MODE)

    def _enter(self, frame: FrameType) -> None:
        module = _module(frame)
        if module.partition(".")[0] in _BYSTANDERS or _is_collecting(frame.f_code):
            self._bystander = frame
        elif module.partition(".")[0] == "jax":
            self._bystander = frame
            if _has_traced(frame):
                self._report(frame.f_back, _JAX)
        elif (reason := _torch_refusal(module, frame.f_code.co_name)) and _has_traced(frame):
            self._report(frame, reason)
        elif module.startswith("cupy.random"):
            self._report(frame, RANDOM)
        elif not _is_library(frame):
            self._check_type_calls(frame)
            for generator in _generators(frame, self._searched.setdefault(frame.f_code, {})):
                self._generators.setdefault(id(generator), (generator, pickle.dumps(generator), frame.f_code))

    def check_generators(self) -> None:
        for generator, state, code in self._generators.values():
            if self.problem is None and pickle.dumps(generator) != state:
                self.problem = f"{code.co_filename}:{code.co_firstlineno}, in {code.co_name}: {RANDOM}"

    def _check_type_calls(self, frame: FrameType) -> None:
        for line, name in _type_calls(frame.f_code):
            variables = frame.f_locals
            suspects = [variables.get(name)] if name else variables.values()
            if "type" not in frame.f_globals and any(issubclass(type(each), _TRACED) for each in suspects):
                self._report(frame, _TYPE, line)

    def _report(self, frame: Any, reason: str, line: int | None = None) -> None:
        while _is_library(frame) or _module(frame).startswith(("cupy", "torch.")):
            frame, line = frame.f_back, None
        if self.problem is None and not is_in_package(frame.f_code):
            code = frame.f_code
            self.problem = f"{code.co_filename}:{line or frame.f_lineno}, in {code.co_name}: {reason}"


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


@functools.lru_cache(1024)
def _torch_refusal(module: str, function: str) -> str | None:
    name = f"{module}:{function}"
    return next(
        (reason for pattern, reason in _REFUSED_IN_TORCH.items() if re.fullmatch(pattern, name)), None
    )


def _has_traced(frame: FrameType) -> bool:
    return any(issubclass(type(each), _TRACED) for each in leaves(tuple(frame.f_locals.values())))


def _is_generated(frame: FrameType) -> bool:
    """Whether Python wrote its code, for a named tuple or for one of the package's dataclasses."""
    return frame.f_code.co_filename == "<string>" and _module(frame).startswith(
        ("namedtuple_", "credit_numba.")
    )


def _is_collecting(code: CodeType) -> bool:
    """The garbage collector can run these in the middle of any body."""
    callbacks = [getattr(callback, "__code__", None) for callback in gc.callbacks]
    return code.co_name == "__del__" or any(code is each for each in callbacks)


def _is_library(frame: FrameType) -> bool:
    package = _module(frame).partition(".")[0]
    return package == "numpy" or package in sys.stdlib_module_names


def _generators(frame: FrameType, searched: dict[int, Any]) -> Iterator[Any]:
    """NumPy's generators that the frame's code can reach by its names, other than through `searched`."""
    names = frame.f_code.co_names
    pending: list[Any] = [*frame.f_locals.values(), *[frame.f_globals.get(name) for name in names]]
    seen = {}
    # The list grows as it is read, so the nearest come first.
    for value in itertools.islice(pending, _MOST_SEARCHED):
        kind = type(value)
        if (
            id(value) in seen
            or id(value) in searched
            or issubclass(kind, (_TRACED, int, float, str, np.ndarray))
        ):
            continue
        seen[id(value)] = value
        if issubclass(kind, _GENERATORS):
            yield value
        elif issubclass(kind, dict | list | tuple):
            pending += itertools.islice(value.values() if issubclass(kind, dict) else value, _MOST_SEARCHED)
        elif issubclass(kind, functools.partial):
            pending += value.func, value.args, value.keywords
        elif issubclass(kind, Wrapper):
            pending.append(Wrapper.target(value))
        elif kind is _MEMO:
            pending += gc.get_referents(value)
        elif kind in (MethodType, type(len)):
            pending.append(value.__self__)
        else:
            pending += [_attribute(value, name) for name in names]
    if len(pending) <= _MOST_SEARCHED:
        searched |= seen


def _attribute(value: Any, name: str) -> Any:
    """It runs no property of the user's."""
    found: Any = inspect.getattr_static(value, name, None)
    if type(found) is MemberDescriptorType and not isinstance(value, type):
        try:
            return found.__get__(value)
        except AttributeError:  # an empty slot, for which `getattr` would go on to `__getattr__`
            return None
    return found


@functools.lru_cache(1024)
def _type_calls(code: CodeType) -> tuple[tuple[int | None, str | None], ...]:
    """Each call of `type`: its line, and its argument's name if that is a plain variable."""
    if "type" not in code.co_names:
        return ()
    steps = [each for each in dis.get_instructions(code) if each.opname not in ("PRECALL", "PUSH_NULL")]
    return tuple(
        (
            callee.positions and callee.positions.lineno,
            argument.argval
            if argument.opname.startswith("LOAD")
            and after.opname == "CALL"
            and isinstance(argument.argval, str)
            else None,
        )
        for callee, argument, after in zip(steps, steps[1:], steps[2:], strict=False)
        if (callee.opname, callee.argval) == ("LOAD_GLOBAL", "type") and (callee.arg or 0) & 1
    )
