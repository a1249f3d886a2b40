"""Picks a pipelined op's tiles, their order, and what each stage waits for."""

import dataclasses
import functools
import itertools
import math

from credit_numba.cost import devices
from credit_numba.cost.profile import Profile
from credit_numba.kernel.backend import Backend
from credit_numba.matmul.stage import Shape
from credit_numba.matmul.variant import Tiling
from credit_numba.ops.pipelined import candidates, waves
from credit_numba.ops.pipelined.waves import Model, blocks_of
from credit_numba.ops.pipelined.workload import Choice, Link, Workload

_RIVALS = 3  # of each product's tilings
# In the sweeps, nearly every smaller predicted gain was a loss.
_GAIN_THAT_PAYS = 1.015
# With more, the last wave's share is too small to matter, and counting them takes long.
_MOST_WAVES = 24
# Of a block's time. The model misjudges overlapped attention: its choices lost up to 15% past this.
_MOST_ATTENTION = 0.1
_BRIEF_SECONDS, _LARGE_TILE = 32e-6, 128 * 192
_EARLY_START_SECONDS = 2.5e-6  # saved by a dependent launch
_SPARSE = 2 / 3  # of a wave. So few tiles leave L2 some bandwidth to spare.
_ROW_STEP, _TALLEST_TILE = 64, 192  # every tile's height is a multiple of the first


def profile_of(backend: Backend) -> Profile:
    """A simulated GPU has the reference's speeds, and its own limits."""
    profile, (major, minor) = devices.for_backend(backend).profile, backend.limits.capability
    return (
        dataclasses.replace(profile, compute_major=major, compute_minor=minor)
        if backend.device is None
        else profile
    )


def ranked(model: Model, shape: Shape, awaits_tiles: bool = False) -> list[Tiling]:
    return sorted(
        candidates.tilings(shape, model.profile, awaits_tiles), key=functools.partial(model.product, shape)
    )


def overlapping(model: Model, workload: Workload, link: Link) -> list[tuple[float, Choice]]:
    """With their cycles, and the quickest first."""

    def rivals(shape: Shape) -> list[Tiling]:
        """Also those that would be best if no wave were partly empty."""
        tilings = ranked(model, shape, awaits_tiles=True)

        def packed(tiling: Tiling) -> float:
            places = model.places(tiling)
            return model.wave(shape, tiling, places, shape.m) * blocks_of(shape, tiling) / places

        best_of_each_height = {tiling.rows: tiling for tiling in reversed(tilings)}.values()
        found = [*tilings[:_RIVALS], *sorted(tilings, key=packed)[:_RIVALS], *best_of_each_height]
        return list(dict.fromkeys(found))

    choices = [
        Choice(first, second, band, link)
        for first, second in itertools.product(rivals(workload.first), rivals(workload.second))
        for band in candidates.bands(workload.first, first, model.profile)
        if band % second.rows == 0 or band >= workload.first.m  # or a block would wait for two bands
    ]
    return sorted([(model.overlapped(workload, choice), choice) for choice in choices])


def _is_one_wave(model: Model, shape: Shape, tiling: Tiling) -> bool:
    return blocks_of(shape, tiling) <= model.places(tiling)


def _may_overlap_pay(model: Model, workload: Workload, in_order: Choice) -> bool:
    if workload.first.image:  # its blocks are so short that posts and waits cost more than a wave's idle end
        return False
    attention = model.attention(workload.first.m, workload.heads) if workload.heads else 0
    if attention > _MOST_ATTENTION * model.in_order(workload, in_order):
        return False
    return not _is_one_wave(model, workload.first, in_order.first)  # whose tiles are all posted together


def _does_early_start_pay(model: Model, workload: Workload, choice: Choice) -> bool:
    """It saves a few microseconds, but scatters the blocks that share an input, which cost up to 42%."""
    if not workload.first.image:
        is_brief = model.in_order(workload, choice) < _BRIEF_SECONDS * model.profile.clock_hz
        # Large tiles load little for their arithmetic, so they do not mind where they run.
        is_large = choice.second.rows * choice.second.columns >= _LARGE_TILE and choice.second.splits == 1
        is_one_wave = _is_one_wave(model, workload.first, choice.first)
        tiles = math.prod(choice.second.tiles(workload.second.m, workload.second.n))
        is_sparse = tiles <= _SPARSE * model.places(choice.second)
        is_safe = ((is_brief and is_sparse) or (is_large and is_one_wave)) and not workload.heads
        return is_safe or workload.second.m <= choice.second.rows  # one row of tiles shares no weights
    rows, columns, *_ = choice.second
    leans_on_sharing = rows >= 2 * columns and workload.second.n > columns and not choice.second.patches
    return not leans_on_sharing or sum(map(blocks_of, workload[:2], choice[:2])) <= model.places(choice.first)


def _without_semaphores(model: Model, workload: Workload, in_order: Choice, seconds: list[Tiling]) -> Choice:
    """A product of few rows may take a slightly slower tile that holds them all, so as to start early.

    `seconds` are its tilings, the quickest first.
    """
    shape = workload.second
    tall = [each for each in seconds if each.rows >= shape.m and not shape.image]
    latest = model.in_order(workload, in_order) + _EARLY_START_SECONDS * model.profile.clock_hz
    for choice in [in_order._replace(second=second, link="dependent") for second in (seconds[0], *tall[:1])]:
        if model.in_order(workload, choice) < latest and _does_early_start_pay(model, workload, choice):
            return choice
    return in_order


def choose(workload: Workload, sync: str, profile: Profile) -> Choice:
    """A choice can take 0.1 s, so MLPs whose rows fill the same tiles share one, as prompts' lengths do."""
    first, second = workload[:2]
    if first.m > _TALLEST_TILE and not (first.image or workload.heads):
        rows = -(-first.m // _ROW_STEP) * _ROW_STEP
        workload = workload._replace(first=first._replace(m=rows), second=second._replace(m=rows))
    return _choose(workload, sync, profile)


@functools.lru_cache(1024)
def _choose(workload: Workload, sync: str, profile: Profile) -> Choice:
    model = model_for(workload, profile)
    firsts, seconds = (ranked(model, shape, sync in ("row", "tile")) for shape in workload[:2])
    first, second = firsts[0], seconds[0]
    in_order = Choice(first, second, candidates.band_in_order(workload.first), "stream")
    if sync == "stream":
        return in_order
    link: Link = "row" if sync == "row" else "tile"
    blocks = blocks_of(workload.first, first) + blocks_of(workload.second, second)
    if blocks <= _MOST_WAVES * model.places(first) and (
        sync != "auto" or _may_overlap_pay(model, workload, in_order)
    ):
        cycles, overlapped = overlapping(model, workload, link)[0]
        if sync != "auto" or _GAIN_THAT_PAYS * cycles <= model.in_order(workload, in_order):
            return overlapped
    if sync != "auto":
        return in_order._replace(link=link)
    return _without_semaphores(model, workload, in_order, seconds)


def model_for(workload: Workload, profile: Profile) -> Model:
    return Model(profile, waves.fitted(waves.family_of(workload)))
