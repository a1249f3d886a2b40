"""A pipeline's stages and dependencies, checked and put in order."""

import collections
import copy
import graphlib
import heapq
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from credit_numba.errors import ArgumentError, ArgumentTypeError, brief
from credit_numba.sync.copy_stage import Copy
from credit_numba.sync.policies import Policy, Row, Tile
from credit_numba.sync.stage import AnyStage


class Dependency(NamedTuple):
    """`consumer` reads the tiles of `array` that `producer` writes."""

    producer: AnyStage
    array: str
    consumer: AnyStage
    policy: Policy = Tile()


class Graph(NamedTuple):
    """Every producer is before its consumers. Otherwise the stages are as they were given."""

    stages: list[AnyStage]
    dependencies: list[Dependency]


def graph_of(stages: Sequence[AnyStage], dependencies: Sequence[Dependency]) -> Graph:
    """Checks a declaration. The graph has its own copies of the stages, with distinct names."""
    is_list = isinstance(stages, Sequence) and all(isinstance(each, AnyStage) for each in stages)
    if not is_list or not stages or len(set(stages)) < len(stages):
        raise ArgumentError(f"stages is {brief(stages)}; pass a list of one or more stages, each once")
    if not isinstance(dependencies, Sequence) or isinstance(dependencies, Dependency):
        raise ArgumentTypeError(f"dependencies is {brief(dependencies)}; pass a list of them")
    own = _named_apart(stages)
    edges = [_checked(dependency, own) for dependency in dependencies]
    for stage in own.values():
        if isinstance(stage, Copy):
            _check_copy(stage, own.values(), [each for each in edges if each.consumer is stage])
    for producer, array, consumer, _ in edges:
        consumer.check_height(producer, array)
    return Graph(_in_launch_order([*own.values()], edges), edges)


def _named_apart(stages: Sequence[AnyStage]) -> dict[AnyStage, AnyStage]:
    uses, own = collections.Counter(stage.name for stage in stages), {}
    numbers = {name: itertools.count(1) for name in uses}
    for stage in stages:
        own[stage] = copy.copy(stage)
        if uses[stage.name] > 1:
            numbered = (f"{stage.name}_{number}" for number in numbers[stage.name])
            own[stage].name = next(name for name in numbered if name not in uses)
    return own


def _in_launch_order(stages: Sequence[AnyStage], dependencies: Sequence[Dependency]) -> list[AnyStage]:
    sorter = graphlib.TopologicalSorter[AnyStage](dict.fromkeys(stages, ()))
    places = {stage: place for place, stage in enumerate(stages)}
    sources: set[tuple[AnyStage, str]] = set()
    for dependency in dependencies:
        producer, array, consumer, _ = dependency
        if (consumer, array) in sources:
            raise ArgumentError(
                f"{consumer.name} has two dependencies on {array}, so a wait could mean either; "
                "pass each producer's part as a separate array"
            )
        sources.add((consumer, array))
        sorter.add(consumer, producer)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(stage.name for stage in error.args[1])
        raise ArgumentError(f"dependencies has the cycle {cycle}, so none could finish; remove one") from None
    ordered: list[AnyStage] = []
    ready: list[int] = []  # a heap
    while sorter.is_active():
        for stage in sorter.get_ready():
            heapq.heappush(ready, places[stage])
        ordered.append(stages[heapq.heappop(ready)])
        sorter.done(ordered[-1])
    return ordered


def _checked(dependency: Any, own: dict[AnyStage, AnyStage]) -> Dependency:
    if not isinstance(dependency, Dependency):
        raise ArgumentTypeError(
            f"dependencies holds {brief(dependency)}; pass Dependency(producer, array, consumer)"
        )
    if not isinstance(dependency.array, str):
        raise ArgumentTypeError(
            f"a dependency's array is a {type(dependency.array).__name__}; pass its name in the stages"
        )
    for stage in (dependency.producer, dependency.consumer):
        if not isinstance(stage, AnyStage) or stage not in own:
            raise ArgumentError(f"a dependency names {brief(stage)}, which is not in stages; add it")
        if dependency.array not in stage.arguments:
            raise ArgumentError(
                f"a dependency's array is {dependency.array!r}, which {own[stage].name} does not take; "
                f"use one of {', '.join(stage.arguments)}"
            )
    if isinstance(dependency.producer, Copy):
        raise ArgumentError(
            f"a dependency's producer is {own[dependency.producer].name}, but nothing can wait for a copy; "
            "depend on the stage that writes its source, or read its destination after the pipeline"
        )
    return dependency._replace(producer=own[dependency.producer], consumer=own[dependency.consumer])


def _check_copy(stage: Copy, stages: Iterable[AnyStage], sources: Sequence[Dependency]) -> None:
    if others := [each for each in stages if each is not stage and stage.destination in each.arguments]:
        raise ArgumentError(
            f"{others[0].name} takes {stage.destination}, which {stage.name} fills while it runs; "
            "give each copy its own destination, and use that after the pipeline"
        )
    if [each.array for each in sources] != [stage.source]:
        raise ArgumentError(
            f"{stage.name} needs exactly one dependency, on its source; "
            f"give it Dependency(producer, {stage.source!r}, copy)"
        )
    if type(sources[0].policy) not in (Tile, Row):
        raise ArgumentError(
            f"the policy for {stage.source} is {brief(sources[0].policy)}, but {stage.name} waits for bands "
            "of whole rows of tiles; leave it out"
        )
