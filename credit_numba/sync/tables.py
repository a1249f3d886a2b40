"""Orders and policies as tables that kernels look up. Making them checks every tile, before any launch."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError, brief
from credit_numba.sync import orders, policies
from credit_numba.sync.copy_stage import Copy
from credit_numba.sync.graph import Dependency
from credit_numba.sync.policies import Bands, Conv2D, longest_halo
from credit_numba.sync.semaphores import FIRST_OF_STAGES, PER_STAGE
from credit_numba.sync.stage import MAX_TILES, AnyStage


class StageTables(NamedTuple):
    order: Any  # [position] gives (row, column)
    posts: Any  # [row, column] gives the tile's semaphore for each consumer
    waits: tuple[Any, ...]  # for each producer, [row, column] gives a list of (semaphore, posts to await)


class Tables(NamedTuple):
    stages: tuple[StageTables, ...]
    first_own_counters: tuple[int, ...]
    counters: int  # 0 if no stage uses any
    bands: tuple[np.ndarray, ...]  # for each copy, as `kernels.check_bands` reads them, earliest first
    copied: tuple[int, ...]  # the start and end of the counters that copies wait on, or nothing
    entries: int


def tables_of(stages: Sequence[AnyStage], dependencies: Sequence[Dependency]) -> Tables:
    """`stages` are the kernels. A dependency's consumer may also be a `Copy`."""
    entries = _checked_size(stages, dependencies)
    counters = FIRST_OF_STAGES + PER_STAGE * len(stages)
    posts: dict[AnyStage, list[np.ndarray]] = defaultdict(list)
    waits: dict[AnyStage, list[np.ndarray]] = defaultdict(list)
    first_copied = None
    to_copies = [each for each in dependencies if isinstance(each.consumer, Copy)]
    for dependency in [*[each for each in dependencies if not isinstance(each.consumer, Copy)], *to_copies]:
        if isinstance(copy := dependency.consumer, Copy):
            first_copied = first_copied or counters
            dependency = dependency._replace(policy=Bands(copy.band_height(dependency.producer)))
        producer, (numbers, counts) = dependency.producer, _semaphores(dependency)
        posts[producer].append(_packed(counters + numbers))
        own = _packed(np.stack([counters + numbers, counts * producer.posts_per_tile], -1))
        waits[dependency.consumer].append(_packed(_with_halo(dependency, own)))
        counters += int(numbers.max()) + 1

    def of_stage(stage: AnyStage) -> StageTables:
        if (consumers := len(posts[stage])) > (stage.most_consumers or consumers):
            raise ArgumentError(
                f"{stage.name} has {consumers} consumers; give it {stage.most_consumers} at most"
            )
        by_tile = np.reshape(posts[stage], (-1, *stage.tiles)).transpose(1, 2, 0)
        return StageTables(_order(stage), _packed(by_tile), tuple(waits[stage]))

    *firsts, end = itertools.accumulate([stage.own_counters for stage in stages], initial=counters)
    are_used = dependencies or any(stage.takes_tickets or stage.own_counters for stage in stages)
    own_tables = {stage: of_stage(stage) for stage in stages}
    bands = [_bands(waits[each.consumer][0], own_tables[each.producer].order) for each in to_copies]
    copied = (first_copied, counters) if first_copied else ()
    return Tables((*own_tables.values(),), (*firsts,), end if are_used else 0, (*bands,), copied, entries)


def _bands(waits: np.ndarray, order: np.ndarray) -> np.ndarray:
    """A copy's bands, in the order in which the producer finishes them, since one stream copies them all."""
    semaphores, posts = waits[:, 0, 0].T
    firsts = np.flatnonzero(np.diff(semaphores, prepend=-1))
    lasts = np.append(firsts[1:], len(semaphores)) - 1
    finished = np.zeros(len(firsts), np.int64)
    np.maximum.at(finished, semaphores[order[:, 0]] - semaphores[0], np.arange(len(order)))
    return _packed(np.stack([semaphores[firsts], posts[firsts], firsts, lasts], -1)[np.argsort(finished)])


def _checked_size(stages: Sequence[AnyStage], dependencies: Sequence[Dependency]) -> int:
    entries = sum(stage.tickets for stage in stages)
    for producer, _, _, policy in dependencies:
        rows, columns = producer.tiles
        entries += rows * columns * min(rows, longest_halo(policy))
    if entries > MAX_TILES:
        raise ArgumentError(
            f"the stages, and the dependencies with their halos, have {entries:,} tiles in all, "
            f"over the limit of {MAX_TILES:,}; use larger tiles, or run the batch in parts"
        )
    return entries


def _packed(table: Any) -> np.ndarray:
    return np.asarray(table, np.int32, order="C")


def _pair(
    what: str, function: Callable[..., Any], arguments: tuple[int, ...], meaning: str
) -> tuple[int, int]:
    if not callable(function) or isinstance(function, type):
        raise ArgumentTypeError(f"{what} is {brief(function)}; pass a function, or an instance such as Row()")
    try:
        returned = function(*arguments)
    except TypeError as error:
        raise ArgumentTypeError(
            f"{what} fails on {arguments}: {error}; pass a function of {len(arguments)} integers"
        ) from error
    try:
        first, second = map(operator.index, returned)
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"{what} returns {brief(returned)}; return two integers, {meaning}") from None
    return first, second


def _order(stage: AnyStage) -> np.ndarray:
    what, (rows, columns) = f"the order of {stage.name}", stage.tiles
    if orders.is_built_in(stage.order):
        positions: Any = np.arange(rows * columns, dtype=np.int32)
        return _packed(np.stack(stage.order(positions, rows, columns), -1))

    def places() -> Iterator[int]:
        for position in range(rows * columns):
            row, column = _pair(what, stage.order, (position, rows, columns), "(row, column)")
            if 0 <= row < rows and 0 <= column < columns:
                yield row * columns + column

    order = np.fromiter(places(), np.int32)
    if len(missing := np.flatnonzero(np.bincount(order, minlength=rows * columns) == 0)):
        raise ArgumentError(
            f"{what} never takes tile {divmod(int(missing[0]), columns)}; "
            f"it must take each of the {stage.tiles} tiles once"
        )
    return np.stack(np.divmod(order, columns), -1)


def _semaphores(dependency: Dependency) -> tuple[np.ndarray, np.ndarray]:
    """For each of the producer's tiles, its semaphore from 0 up, and the tiles that post to that."""
    stage, what = dependency.producer, f"the policy for {dependency.array}"
    if policies.is_built_in(dependency.policy):
        places: Any = np.indices(stage.tiles, np.int32)
        semaphores, tiles = dependency.policy(places[0], places[1], *stage.tiles)
        return np.asarray(semaphores), np.broadcast_to(tiles, stage.tiles)
    numbers: dict[int, int] = {}
    numbered, counts = [], []
    for tile in itertools.product(*map(range, stage.tiles)):
        semaphore, count = _pair(what, dependency.policy, (*tile, *stage.tiles), "(semaphore, tiles)")
        numbered.append(numbers.setdefault(semaphore, len(numbers)))
        counts.append(count)
    sharing = np.bincount(numbered)[numbered]
    if len(wrong := np.flatnonzero(sharing != counts)):
        at = int(wrong[0])
        harm = "never end" if counts[at] > int(sharing[at]) else "end before the tile is written"
        raise ArgumentError(
            f"{what} awaits {counts[at]} tiles on semaphore {list(numbers)[numbered[at]]}, for tile "
            f"{divmod(at, stage.tiles[1])} of {stage.name}, but {sharing[at]} post to it, "
            f"so a wait could {harm}; return {sharing[at]}"
        )
    return np.reshape(numbered, stage.tiles), sharing.reshape(stage.tiles)


def _with_halo(dependency: Dependency, own: np.ndarray) -> np.ndarray:
    """`[row, column]` gives what a wait there needs. A short list is padded by repeating itself."""
    if not isinstance(policy := dependency.policy, Conv2D):
        return own[:, :, None]
    halos = [sorted(policy.halo(row, len(own))) for row in range(len(own))]
    longest = max(map(len, halos))
    return own[np.array([np.resize(halo, longest) for halo in halos])].transpose(0, 2, 1, 3)
