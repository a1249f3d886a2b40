"""What `check_kernel` runs: a kernel and its launch, or a pipeline."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from credit_numba.dispatch.jit import Kernel
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.launch import Launch, as_dim3
from credit_numba.kernel.limits import limits_of
from credit_numba.sim.memory.arguments import argument_names
from credit_numba.sync.pipeline import Pipeline
from credit_numba.sync.stage import KernelCall, Stage
from credit_numba.testing.arguments import call_with_sizes

Sizes = Mapping[str, Any]


class Subject(Protocol):
    name: str
    arguments: dict[str, Any]  # their descriptions, by name

    def run(self, sizes: Sizes, values: dict[str, Any]) -> None: ...

    def calls(self, sizes: Sizes, values: dict[str, Any], arch: str) -> list[KernelCall]:
        """The launches of the user's own kernels that `run` would make."""


def subject_of(kernel: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any], launch: Any) -> Subject:
    if isinstance(kernel, Kernel):
        return _OneKernel(kernel, arguments, keywords, launch)
    if isinstance(kernel, Pipeline) or (inspect.isfunction(kernel) and launch is None):
        if launch is not None:
            raise ArgumentError("a pipeline's stages have their own launches; leave out launch")
        return _Stages(kernel, arguments, keywords)
    raise ArgumentTypeError(
        f"kernel is {kernel!r}; pass one decorated with credit.jit, a sync.Pipeline, or a function of the "
        "sizes that returns a pipeline"
    )


def resolved(value: Any, sizes: Sizes) -> Any:
    return call_with_sizes(value, sizes) if inspect.isfunction(value) else value


class _OneKernel:
    def __init__(
        self, kernel: Kernel, arguments: tuple[Any, ...], keywords: Mapping[str, Any], launch: Any
    ) -> None:
        self.name, signature = kernel.py_func.__name__, inspect.signature(kernel.py_func)
        try:
            given = signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise ArgumentTypeError(
                f"{self.name}{signature}: {error}; describe each argument after the reference"
            ) from None
        if not (isinstance(launch, tuple) or inspect.isfunction(launch)):
            raise ArgumentTypeError(
                f"launch is {launch!r}; give (grid, block), or a function that returns it"
            )
        given.apply_defaults()
        names = argument_names(kernel.py_func, len(given.args))
        self.arguments = dict(zip(names, arguments, strict=False)) | dict(keywords)
        self._kernel, self._launch, self._keywords = kernel, launch, tuple(keywords)

    def _split(self, values: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        positional = tuple(value for name, value in values.items() if name not in self._keywords)
        return positional, {name: values[name] for name in self._keywords}

    def run(self, sizes: Sizes, values: dict[str, Any]) -> None:
        __tracebackhide__ = True
        positional, named = self._split(values)
        self._kernel[resolved(self._launch, sizes)](*positional, **named)

    def calls(self, sizes: Sizes, values: dict[str, Any], arch: str) -> list[KernelCall]:
        kernel, (positional, named) = self._kernel, self._split(values)
        grid, block, _, shared_bytes = (*resolved(self._launch, sizes), 0, 0)[:4]
        launch = Launch(as_dim3("grid", grid), as_dim3("block", block), kernel._cluster, shared_bytes)
        launch.check(limits_of(arch))
        kernel._check_block(launch)
        return [KernelCall(kernel._source, launch, kernel._take(positional, **named)[0])]


class _Stages:
    name = "the pipeline"

    def __init__(
        self,
        pipeline: Pipeline | Callable[..., Pipeline],
        arguments: tuple[Any, ...],
        keywords: Mapping[str, Any],
    ) -> None:
        if arguments:
            raise ArgumentTypeError(
                'a pipeline takes its arguments by name; describe them as keywords={"x": In(...), ...}, or '
                "for a kernel, decorate it with credit.jit and give its launch"
            )
        self.arguments, self._pipeline = dict(keywords), pipeline

    def _at(self, sizes: Sizes) -> Pipeline:
        if not isinstance(pipeline := resolved(self._pipeline, sizes), Pipeline):
            raise ArgumentTypeError(f"the function returned {pipeline!r}; return a sync.Pipeline")
        return pipeline

    def run(self, sizes: Sizes, values: dict[str, Any]) -> None:
        __tracebackhide__ = True
        self._at(sizes)(**values)

    def calls(self, sizes: Sizes, values: dict[str, Any], arch: str) -> list[KernelCall]:
        calls, _ = self._at(sizes)._calls(arch, values)
        return [call for stage, call in calls.items() if isinstance(stage, Stage)]
