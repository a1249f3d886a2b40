"""What each simulated block took, waited for and posted. On a GPU these notes compile to nothing."""

import sys
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.machine import thread
from credit_numba.location import is_in_package
from credit_numba.sync.lines import Line


class Worker(NamedTuple):
    """What a ticket of one stage stands for."""

    stage_name: str
    tiles: Any  # [ticket] gives (row, column), or there are none, as for a copy
    is_shared: bool  # several blocks have the same tile


class Post(NamedTuple):
    tile: tuple[int, int]
    line: Line | None
    clock: Any  # what the post publishes


@dataclass
class Entry:
    """One block's."""

    stage: int
    ticket: int
    tile: tuple[int, int] | None
    # For each wait's (dependency, row, column), the user's line.
    waits: dict[tuple[int, int, int], Line | None] = field(default_factory=dict)
    posts: list[Post] = field(default_factory=list)


@dataclass
class Journal:
    workers: Sequence[Worker]  # the kernels, and then the copies
    blocks: dict[Any, Entry] = field(default_factory=dict)
    scheduler: Any = None


kept: ContextVar[Journal | None] = ContextVar("journal", default=None)
_only_simulated = lowered_by(lambda code, *arguments: None)


@_only_simulated
def note_start(stage: int, ticket: int) -> None:
    """It also gives the simulator's own reports the stage's name and the block's tile."""
    if (journal := kept.get()) is None:
        return
    running: Any = thread()
    block, (name, tiles, is_shared) = running.block, journal.workers[stage]
    if block in journal.blocks and tiles is not None:
        return
    tile = None if tiles is None else (int(tiles[ticket][0]), int(tiles[ticket][1]))
    journal.blocks[block], journal.scheduler = Entry(int(stage), int(ticket), tile), running.scheduler
    block.kernel.name = name
    if tile is not None:
        block.label = f"{block} of tile {tile}" if is_shared else f"tile {tile}"


@_only_simulated
def note_wait(source: int, row: int, column: int) -> None:
    if (entry := _own_entry()) is not None:
        entry.waits.setdefault((int(source), int(row), int(column)), _users_line())


@_only_simulated
def note_post(row: int, column: int) -> None:
    if (entry := _own_entry()) is not None:
        running: Any = thread()
        entry.posts.append(Post((int(row), int(column)), _users_line(), running.order.snapshot()))


def _own_entry() -> Entry | None:
    running: Any = thread()
    return None if (journal := kept.get()) is None else journal.blocks[running.block]


def _users_line() -> Line | None:
    """A simulated thread's stack holds only the package's frames and the kernel's."""
    frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
    while frame is not None and is_in_package(frame.f_code):
        frame = frame.f_back
    return frame and Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
