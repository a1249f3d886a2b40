"""A pipeline's stages and dependencies, checked and put in order."""

import graphlib
import heapq
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.sync.policies import Policy, Tile
from credit_numba.sync.stage import AnyStage


class Dependency(NamedTuple):
    """`consumer` reads the tiles of `array` that `producer` writes."""

    producer: AnyStage
    array: str
    consumer: AnyStage
    policy: Policy = Tile()


def in_launch_order(stages: Sequence[AnyStage], dependencies: Sequence[Dependency]) -> list[AnyStage]:
    """Every producer before its consumers, and otherwise as they were given."""
    is_list = isinstance(stages, Sequence) and all(isinstance(each, AnyStage) for each in stages)
    if not is_list or not stages or len(set(stages)) < len(stages):
        raise ArgumentError(f"stages is {stages!r}; pass a list of one or more stages, each once")
    if not isinstance(dependencies, Sequence) or isinstance(dependencies, Dependency):
        raise ArgumentTypeError(f"dependencies is {dependencies!r}; pass a list of them")
    sorter = graphlib.TopologicalSorter[AnyStage](dict.fromkeys(stages, ()))
    places = {stage: place for place, stage in enumerate(stages)}
    sources: set[tuple[AnyStage, str]] = set()
    for dependency in dependencies:
        _check(dependency, places)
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


def _check(dependency: Any, stages: Container[AnyStage]) -> None:
    if not isinstance(dependency, Dependency):
        raise ArgumentTypeError(
            f"dependencies holds {dependency!r}; pass Dependency(producer, array, consumer)"
        )
    if not isinstance(dependency.array, str):
        raise ArgumentTypeError(
            f"a dependency's array is a {type(dependency.array).__name__}; pass its name in the stages"
        )
    for stage in (dependency.producer, dependency.consumer):
        if not isinstance(stage, AnyStage) or stage not in stages:
            raise ArgumentError(f"a dependency names {stage!r}, which is not in stages; add it")
        if dependency.array not in stage.arguments:
            raise ArgumentError(
                f"a dependency's array is {dependency.array!r}, which {stage.name} does not take; "
                f"use one of {', '.join(stage.arguments)}"
            )
    dependency.consumer.check_producer(dependency.producer)
