"""Restates what the simulator finds in a pipeline by stage and tile, with the mistake that caused it."""

import collections
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, cast

from credit_numba.errors import CreditError, DeadlockError, RaceError
from credit_numba.kernel.buffer import Buffer
from credit_numba.sim.memory.arrays import Declaration
from credit_numba.sync import handle, semaphores
from credit_numba.sync.copy_stage import Copy
from credit_numba.sync.graph import Dependency
from credit_numba.sync.journal import Entry, Journal, Worker, kept
from credit_numba.sync.kernels import FIRST_ROW, LAST_ROW
from credit_numba.sync.lines import Line, shown
from credit_numba.sync.reports import POST_ONCE, Report, error_of, how_to_post, rows_of_tiles
from credit_numba.sync.semaphores import Fault
from credit_numba.sync.sized import Sized
from credit_numba.sync.stage import AnyStage, Stage

Tile = tuple[int, int]
_TILES_SHOWN = 4
_BY_INDEX = "reads cuda.blockIdx, but only stage.tile() gives its tile"
_BARRIERS = (
    "Every thread of a block calls stage.wait and stage.post. One thread can call wait_alone or post_alone."
)


@contextlib.contextmanager
def diagnosing(sized: Sized, named: dict[str, Any], report: Report | None) -> Iterator[None]:
    workers = [
        Worker(shown(stage.name), tiles, stage.posts_per_tile > 1 or stage.splits > 1)
        for stage, tiles in zip(sized.stages, sized.tiles_of_tickets(), strict=True)
    ]
    journal = Journal(
        [*workers, *[Worker(shown(each.consumer.name), None, False) for each in sized.to_copies]]
    )
    token = kept.set(journal)
    try:
        yield
    except Exception as failure:
        diagnosis, fault = _Diagnosis(sized, named, journal), report and report.take_fault()
        if fault:
            raise diagnosis.of_fault(fault) from None
        if isinstance(failure, RaceError) and (text := diagnosis.of_race()):
            failure.args = (text,)
        elif isinstance(failure, DeadlockError) and handle.__file__ in str(failure):
            failure.add_note(_BARRIERS)
        raise
    finally:
        kept.reset(token)


class _Diagnosis:
    def __init__(self, sized: Sized, named: dict[str, Any], journal: Journal) -> None:
        self._sized, self._named, self._journal = sized, named, journal
        self._sources = [*sized.sources, *[[each] for each in sized.to_copies]]

    def of_fault(self, fault: Fault) -> CreditError:
        """The GPU's error, with the tiles and lines that only a simulation knows."""
        number = [label.number for label in self._sized.labels].index(fault.label)
        parts, fix = [], None
        if fault.kind in (semaphores.NEVER_POSTED, semaphores.OUT_OF_TIME):
            key, tile = (fault.source, fault.row, fault.column), (fault.own_row, fault.own_column)
            waiting = [each for each in self._entries(number) if each.tile == tile and key in each.waits]
            parts += _at("the wait", waiting[0].waits[key])
        if fault.kind in (semaphores.NEVER_POSTED, semaphores.BAND_INCOMPLETE, semaphores.BAND_OVERPOSTED):
            producer = self._sources[number][fault.source].producer
            found, fix = self._misposted(producer) or self._unposted(producer) or ([], None)
            parts += found
        error = error_of(fault, None, parts, fix)
        error.add_note(f"Replay with credit.simulate(seed={self._journal.scheduler.options.seed}).")
        return error

    def of_race(self) -> str | None:
        """None unless a consumer met its producer's access to the array between them."""
        if self._journal.scheduler is None or self._journal.scheduler.race is None:
            return None
        *accesses, address = self._journal.scheduler.race
        if not all(each.thread.block in self._journal.blocks for each in accesses):
            return None
        write, read = sorted(accesses, key=lambda each: self._journal.blocks[each.thread.block].stage)
        writer, reader = (self._journal.blocks[each.thread.block] for each in (write, read))
        for source, dependency in enumerate(self._sources[reader.stage]):
            low, high = (array := self._named[dependency.array]).extent
            if self._sized.numbers[dependency.producer] == writer.stage and low <= address < high:
                element = f"{shown(dependency.array)}[{_index_of(array, address)}]"
                cause, parts, fix = self._cause(dependency, source, writer, write, reader)
                for stage in (dependency.producer, dependency.consumer):
                    if isinstance(stage, Stage) and stage.mentions("blockIdx"):
                        fix += f". Also, {shown(stage.name)} {_BY_INDEX}"
                lines = [f"data race on {element}: {cause}", *parts, f"  {write.verb} by {write.thread}"]
                if isinstance(dependency.producer, Stage):  # any other's line is the package's
                    lines.append(str(write.site))
                if isinstance(dependency.consumer, Stage):
                    lines += [f"  {read.verb} by {read.thread}", str(read.site)]
                seed = self._journal.scheduler.options.seed
                return "\n".join(
                    [*lines, f"Likely fix: {fix}.", f"Replay with credit.simulate(seed={seed})."]
                )
        return None

    def _cause(
        self, dependency: Dependency, source: int, writer: Entry, write: Any, reader: Entry
    ) -> tuple[str, list[str], str]:
        producer, consumer = dependency.producer, dependency.consumer
        by = f"tile {writer.tile} of {shown(producer.name)}"
        if writer.posts and not any(post.clock.covers(write.keys) for post in writer.posts):
            fix = (
                f"move stage.post after the last {write.verb} of the tile, in {shown(producer.name)} "
                "(stage.post_alone also needs a cuda.syncthreads() before it)"
            )
            return f"{by} was posted before this {write.verb}", _at("the post", writer.posts[0].line), fix
        if misposted := self._misposted(producer) or self._posted_by_another(producer, writer):
            return f"{shown(consumer.name)} was let in before {by} was done", *misposted
        if isinstance(consumer, Stage):
            return self._missing_wait(dependency, source, writer, reader)
        if isinstance(consumer, Copy):
            band = self._sized.tables.bands[reader.stage - len(self._sized.stages)][reader.ticket]
            awaited = rows_of_tiles(band[FIRST_ROW], band[LAST_ROW])
        else:
            awaited = "another row of tiles"
        cause = f"{by} writes it, but {shown(consumer.name)} reads it after waiting only for {awaited}"
        fix = (
            f"give {shown(consumer.name)} the height of the tiles of {shown(producer.name)} as tile_rows, "
            "and have each tile write only its own rows"
        )
        return cause, [], fix

    def _missing_wait(
        self, dependency: Dependency, source: int, writer: Entry, reader: Entry
    ) -> tuple[str, list[str], str]:
        assert writer.tile is not None
        tables, name = self._sized.tables.stages, shown(dependency.consumer.name)
        own = set(tables[writer.stage].posts[writer.tile].tolist())
        waits = {(row, column): line for (of, row, column), line in reader.waits.items() if of == source}
        reads = f"tile {reader.tile} of {name} reads tile {writer.tile} of {shown(dependency.producer.name)}"
        for tile, line in waits.items():
            if own & set(tables[reader.stage].waits[source][tile][:, 0].tolist()):
                fix = (
                    f"in {name}, put stage.wait before the read "
                    "(other threads need a cuda.syncthreads() after a stage.wait_alone)"
                )
                return f"{reads} before its wait for that tile has ended", _at("the wait", line), fix
        call = f"stage.wait({cast(Stage, dependency.consumer).parameter_for(dependency.array)}, row, column)"
        if not waits:
            return (
                f"{reads} without waiting for it",
                [],
                f"in {name}, call {call} for that tile before the read, in every thread",
            )
        is_beside = all(row == writer.tile[0] for row, _ in waits)
        policy = "sync.Row()" if is_beside else "sync.Conv2D(height, width, pixels), for an image"
        fix = (
            f"in {name}, call {call} for every tile that it reads, with its halo; "
            f"or give the dependency a policy that covers them, such as {policy}"
        )
        if dependency.producer.tile_height == 1:
            fix = f"in {name}, call {call} for every row that it reads: a RowStage's tiles are (row, 0)"
        return (
            f"{reads}, but waited only for {_tiles(list(waits))}",
            _at("the wait", [*waits.values()][-1]),
            fix,
        )

    def _entries(self, stage: int) -> list[Entry]:
        return [each for each in self._journal.blocks.values() if each.stage == stage]

    def _misposted(self, producer: AnyStage) -> tuple[list[str], str] | None:
        """A tile with more posts than blocks."""
        counts: collections.Counter[Tile] = collections.Counter()
        for entry in self._entries(self._sized.numbers[producer]):
            for tile, line, _ in entry.posts:
                counts[tile] += 1
                if counts[tile] > producer.posts_per_tile:
                    what = f"an extra post of tile {tile} of {shown(producer.name)}"
                    return _at(what, line), POST_ONCE
        return None

    def _posted_by_another(self, producer: AnyStage, writer: Entry) -> tuple[list[str], str] | None:
        for entry in self._entries(writer.stage):
            for tile, line, _ in entry.posts:
                if tile == writer.tile != entry.tile:
                    return _at(
                        f"tile {entry.tile} of {shown(producer.name)} posted tile {tile}", line
                    ), POST_ONCE
        return None

    def _unposted(self, producer: AnyStage) -> tuple[list[str], str] | None:
        entries = self._entries(self._sized.numbers[producer])
        counts = collections.Counter(post.tile for entry in entries for post in entry.posts)
        tiles = itertools.product(range(producer.tiles[0]), range(producer.tiles[1]))
        if not (missing := [tile for tile in tiles if counts[tile] < producer.posts_per_tile]):
            return None
        by_some = " from all its blocks" if counts[missing[0]] else ""
        what = f"  {shown(producer.name)} did not post {_tiles(missing)}{by_some}"
        return [what, *map(str, producer.post_lines)], how_to_post(producer.name)


def _at(what: str, line: Line | None) -> list[str]:
    return [f"  {what}", str(line)] if line else []


def _tiles(tiles: Sequence[Tile]) -> str:
    more = f" and {len(tiles) - _TILES_SHOWN} more" if len(tiles) > _TILES_SHOWN else ""
    return f"{'tiles' if len(tiles) > 1 else 'tile'} {', '.join(map(str, tiles[:_TILES_SHOWN]))}{more}"


def _index_of(array: Buffer, address: int) -> str:
    return ", ".join(map(str, Declaration("", array.pointer, array.shape, array.strides).index_of(address)))
