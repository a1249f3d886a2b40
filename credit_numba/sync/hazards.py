"""Finds the stages that would race with an earlier one, since no `Dependency` orders what they share."""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.nested import leaves

# For each of the pipeline's arguments, the regions of memory that its arrays lie in.
Regions = dict[str, tuple[int, ...]]


class Accesses(NamedTuple):
    """A stage's, by the pipeline's names."""

    arguments: Sequence[str]
    written: Container[str]
    producers: dict[str, int]  # for each array that it has a dependency on, the producer's number


def regions_of(named: dict[str, Any]) -> Regions:
    """Arrays whose spans overlap lie in one region, which has the number of the first of them."""
    arrays = [
        (name, leaf)
        for name, value in named.items()
        for leaf in leaves((value,))
        if isinstance(leaf, Buffer) and leaf.size
    ]
    groups: list[list[int]] = []
    end = 0
    for (low, high), number in sorted((array.extent, at) for at, (_, array) in enumerate(arrays)):
        if low >= end:
            groups.append([])
        groups[-1].append(number)
        end = max(end, high)
    regions: dict[str, list[int]] = {name: [] for name in named}
    for group in sorted(map(sorted, groups)):
        for number in group:
            regions[arrays[number][0]].append(group[0])
    return {name: tuple(each) for name, each in regions.items()}


def held_back(stages: Sequence[Accesses], regions: Regions) -> frozenset[int]:
    """The numbers of the stages that must not start until all those before them have ended."""
    held = set()
    # The (stage, name) of each access to a region, by the stages that may still be running.
    readers: dict[int, set[tuple[int, str]]] = defaultdict(set)
    writers: dict[int, set[tuple[int, str]]] = defaultdict(set)
    for number, (arguments, written, producers) in enumerate(stages):
        accesses = [(name, region) for name in arguments for region in regions[name]]
        for name, region in accesses:
            ordered = {(producers.get(name), name)}
            if not (writers[region] <= ordered and (name not in written or readers[region] <= ordered)):
                held.add(number)
                readers.clear()
                writers.clear()
        for name, region in accesses:
            if name in written and name in producers:  # in place: its consumers then wait for it alone
                for earlier in (readers, writers):
                    earlier[region].discard((producers[name], name))
            (writers if name in written else readers)[region].add((number, name))
    return frozenset(held)
