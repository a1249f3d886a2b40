"""Orders and policies as tables that kernels look up. Making them checks every tile, before any launch."""

import itertools
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.sync.graph import Dependency
from credit_numba.sync.policies import Conv2D
from credit_numba.sync.semaphores import FIRST_TICKETS
from credit_numba.sync.stage import AnyStage


class StageTables(NamedTuple):
    order: Any  # [position] gives (row, column)
    posts: Any  # [row, column] gives the tile's semaphore for each consumer
    waits: tuple[Any, ...]  # for each producer, [row, column] gives a list of (semaphore, posts to await)


class Tables(NamedTuple):
    stages: tuple[StageTables, ...]
    first_own_counters: tuple[int, ...]
    counters: int  # 0 if no stage uses any


def tables_of(stages: Sequence[AnyStage], dependencies: Sequence[Dependency]) -> Tables:
    counters, semaphores, waits = FIRST_TICKETS + len(stages), [], []
    for dependency in dependencies:
        numbers, counts = _semaphores(dependency)
        semaphores.append(counters + numbers)
        waits.append(
            _with_halo(
                dependency, np.stack([semaphores[-1], counts * dependency.producer.posts_per_tile], -1)
            )
        )
        counters += int(numbers.max()) + 1

    def of_stage(stage: AnyStage) -> StageTables:
        posts = [each for each, edge in zip(semaphores, dependencies, strict=True) if edge.producer is stage]
        if len(posts) > (stage.most_consumers or len(posts)):
            raise ArgumentError(
                f"{stage.name} has {len(posts)} consumers; give it {stage.most_consumers} at most"
            )
        by_tile = np.reshape(posts, (-1, *stage.tiles)).transpose(1, 2, 0)
        awaited = [each for each, edge in zip(waits, dependencies, strict=True) if edge.consumer is stage]
        return StageTables(_packed(_order(stage)), _packed(by_tile), tuple(map(_packed, awaited)))

    *firsts, end = itertools.accumulate([stage.own_counters for stage in stages], initial=counters)
    are_used = dependencies or any(stage.takes_tickets or stage.own_counters for stage in stages)
    return Tables(tuple(map(of_stage, stages)), tuple(firsts), end if are_used else 0)


def _packed(table: Any) -> np.ndarray:
    return np.array(table, np.int32, order="C")


def _all_tiles(stage: AnyStage) -> list[tuple[int, int]]:
    return list(itertools.product(range(stage.tiles[0]), range(stage.tiles[1])))


def _pair(
    what: str, function: Callable[..., Any], arguments: tuple[int, ...], meaning: str
) -> tuple[int, int]:
    if not callable(function) or isinstance(function, type):
        raise ArgumentTypeError(f"{what} is {function!r}; pass a function, or an instance such as Row()")
    try:
        returned = function(*arguments)
    except TypeError as error:
        raise ArgumentTypeError(
            f"{what} fails on {arguments}: {error}; pass a function of {len(arguments)} integers"
        ) from error
    try:
        first, second = map(operator.index, returned)
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"{what} returns {returned!r}; return two integers, {meaning}") from None
    return first, second


def _order(stage: AnyStage) -> list[tuple[int, int]]:
    what, tiles = f"the order of {stage.name}", _all_tiles(stage)
    order = [_pair(what, stage.order, (at, *stage.tiles), "(row, column)") for at in range(len(tiles))]
    if missing := set(tiles) - set(order):
        raise ArgumentError(
            f"{what} never takes tile {min(missing)}; it must take each of the {stage.tiles} tiles once"
        )
    return order


def _semaphores(dependency: Dependency) -> tuple[np.ndarray, np.ndarray]:
    """For each of the producer's tiles, its semaphore from 0 up, and the tiles that post to that."""
    stage, what = dependency.producer, f"the policy for {dependency.array}"
    tiles = _all_tiles(stage)
    answers = [_pair(what, dependency.policy, (*tile, *stage.tiles), "(semaphore, tiles)") for tile in tiles]
    sharing = Counter(semaphore for semaphore, _ in answers)
    for tile, (semaphore, count) in zip(tiles, answers, strict=True):
        if count != sharing[semaphore]:
            harm = "never end" if count > sharing[semaphore] else "end before the tile is written"
            raise ArgumentError(
                f"{what} awaits {count} tiles on semaphore {semaphore}, for tile {tile} of {stage.name}, "
                f"but {sharing[semaphore]} post to it, so a wait could {harm}; return {sharing[semaphore]}"
            )
    numbers = {semaphore: number for number, semaphore in enumerate(sharing)}
    table = np.reshape([(numbers[semaphore], count) for semaphore, count in answers], (*stage.tiles, 2))
    return table[..., 0], table[..., 1]


def _with_halo(dependency: Dependency, own: np.ndarray) -> np.ndarray:
    """`[row, column]` gives what a wait there needs. A short list is padded by repeating itself."""
    policy, rows = dependency.policy, range(len(own))
    halos = [sorted(policy.halo(row, len(own))) if isinstance(policy, Conv2D) else [row] for row in rows]
    longest = max(map(len, halos))
    return own[np.array([np.resize(halo, longest) for halo in halos])].transpose(0, 2, 1, 3)
