"""A pipeline's stages and dependencies, checked and put in order."""

import graphlib
from collections.abc import Sequence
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
    if not stages or not all(isinstance(each, AnyStage) for each in stages) or len(set(stages)) < len(stages):
        raise ArgumentError(f"stages is {stages!r}; pass a list of one or more stages, each once")
    sorter = graphlib.TopologicalSorter[AnyStage](dict.fromkeys(stages, ()))
    sources: set[tuple[AnyStage, str]] = set()
    for dependency in dependencies:
        _check(dependency, stages)
        producer, array, consumer, _ = dependency
        if (consumer, array) in sources:
            raise ArgumentError(
                f"{consumer.name} has two dependencies on {array}, so a wait could mean either; "
                "pass each producer's part as an array of its own"
            )
        sources.add((consumer, array))
        sorter.add(consumer, producer)
    try:
        return list(sorter.static_order())
    except graphlib.CycleError as error:
        cycle = " -> ".join(stage.name for stage in error.args[1])
        raise ArgumentError(f"dependencies has the cycle {cycle}, so none could finish; remove one") from None


def _check(dependency: Any, stages: Sequence[AnyStage]) -> None:
    if not isinstance(dependency, Dependency):
        raise ArgumentTypeError(
            f"dependencies holds {dependency!r}; pass Dependency(producer, array, consumer)"
        )
    for stage in (dependency.producer, dependency.consumer):
        if stage not in stages:
            raise ArgumentError(f"a dependency names {stage!r}, which is not in stages; add it")
        if dependency.array not in stage.arguments:
            raise ArgumentError(
                f"a dependency's array is {dependency.array!r}, which {stage.name} does not take; "
                f"use one of {', '.join(stage.arguments)}"
            )
