"""The sizes that a pipeline computes from each call's arguments, and its stages at those sizes."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from credit_numba.errors import ArgumentError, ArgumentTypeError, brief
from credit_numba.kernel.cache import BoundedCache
from credit_numba.kernel.integers import as_count
from credit_numba.sync.graph import Dependency, Graph
from credit_numba.sync.policies import IMAGE_SIZES, Conv2D

_RESULTS_KEPT = 256


class _Size:
    """A user's function, which takes the pipeline's arguments by name, and the check of its result."""

    def __init__(
        self, what: str, function: Callable[..., Any], check: Callable[..., Any], names: Sequence[str]
    ) -> None:
        self._what, self._function = what, function
        self._check = functools.partial(check, f"the result of {what}", least=0)
        self._checked: BoundedCache[Any] = BoundedCache(_RESULTS_KEPT)
        try:
            parameters = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            raise ArgumentTypeError(f"{what} is {brief(function)}; pass a Python function") from None
        by_name = [
            each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        ]
        self._names: Sequence[str] = [each.name for each in by_name if each.name in names]
        for each in parameters:
            if each.kind is each.VAR_KEYWORD:
                self._names = names
            elif each.default is each.empty and each.name not in self._names:
                raise ArgumentError(
                    f"{what} has the parameter {each.name}, but gets the pipeline's arguments by name; "
                    f"name its parameters after any of {', '.join(names)}"
                )

    def __call__(self, given: dict[str, Any]) -> Any:
        try:
            size = self._function(**{name: given[name] for name in self._names})
        except Exception as error:
            error.add_note(f"Raised by {self._what}.")
            raise
        # By type too, so that 2.0 is refused even after 2.
        if type(size) is int or (type(size) is tuple and [*map(type, size)] == [int, int]):
            return self._checked.get(size) or self._checked.add(size, self._check(value=size))
        return self._check(value=size)


def _as_length(what: str, value: Any, least: int) -> int:
    return as_count(what, value, least)


class Sizes:
    """Every call runs the functions, so a size may also depend on what else they read."""

    def __init__(self, graph: Graph, names: Sequence[str]) -> None:
        self._graph = graph
        self._functions: dict[Any, _Size] = {}  # by stage, or by a dependency's position and a field
        for stage in graph.stages:
            if stage.sized_by is not None:
                parameter, function = stage.sized_by
                what = f"the {parameter} function of {stage.name}"
                self._functions[stage] = _Size(what, function, stage.as_tiles, names)
        for at, (_, array, _, policy) in enumerate(graph.dependencies):
            for field in IMAGE_SIZES if isinstance(policy, Conv2D) else ():
                if callable(function := getattr(policy, field)):
                    what = f"the {field} function of the policy for {array}"
                    self._functions[at, field] = _Size(what, function, _as_length, names)
        self.are_fixed = not self._functions

    def __call__(self, given: dict[str, Any]) -> tuple[Any, ...]:
        return tuple([function(given) for function in self._functions.values()])

    def graph_at(self, sizes: tuple[Any, ...]) -> Graph:
        found = dict(zip(self._functions, sizes, strict=True))
        own = {each: each.with_tiles(found[each]) if each in found else each for each in self._graph.stages}
        dependencies = []
        for at, (producer, array, consumer, policy) in enumerate(self._graph.dependencies):
            # An empty image has no tiles, and so no use for its policy.
            if fields := {field: max(1, found[at, field]) for field in IMAGE_SIZES if (at, field) in found}:
                policy = dataclasses.replace(policy, **fields)  # type: ignore[type-var]
            dependencies.append(Dependency(own[producer], array, own[consumer], policy))
        return Graph([*own.values()], dependencies)
