"""Hypothesis strategies for tests that `check_rowwise` and `check_kernel` do not cover."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.integers import as_count
from credit_numba.kernel.limits import CLUSTER_SIZES, WARP_SIZE
from credit_numba.rowwise.op import Op
from credit_numba.rowwise.schedule import Schedule
from credit_numba.testing.capacity import capacity_edges, completed
from credit_numba.testing.choices import Names, as_dtype, check_row_function, chosen_dtypes, chosen_names
from credit_numba.testing.memory import LAYOUTS, lay_out_input
from credit_numba.testing.values import KINDS, generate

__all__ = ["arrays", "capacity_widths", "dtypes", "interleavings", "schedules", "shapes", "widths"]

_NARROW = 40  # past the largest cluster, and the edge elements of a misaligned row
_REACH = 9  # one more than the longest vector
_SHARE = 1024  # entries for each kind of width
LEADING_SHAPES = [(), (1,), (2,), (3,), (2, 1), (1, 2)]
_THREADS = (32, 64, 96, 256, 1024)  # 96 is not a power of two


def widths(max_width: int = 3000) -> st.SearchStrategy[int]:
    """Lengths from 1: a third are narrow, a third are near a power of two, and a third are anything.

    Vectors, warps, batches and a cluster's slices all end at powers of two.
    """
    return st.sampled_from(_weighted_widths(as_count("max_width", max_width)))


@functools.cache
def _weighted_widths(most: int) -> tuple[int, ...]:
    """One sorted list, and not a choice between three, so that a width shrinks past its own kind."""
    offsets = [*range(-_REACH, _REACH + 1), *[-1, 0, 0, 1] * 3]
    near_edges = [2**power + offset for power in range(6, most.bit_length() + 1) for offset in offsets]
    kinds = [range(1, _NARROW + 1), near_edges, range(most, 0, -(most // _SHARE | 1))]
    allowed = [[width for width in kind if width <= most] for kind in kinds]
    return tuple(sorted(kind[at * len(kind) // _SHARE] for kind in allowed if kind for at in range(_SHARE)))


def shapes(max_width: int = 3000) -> st.SearchStrategy[tuple[int, ...]]:
    """`[..., N]`, with up to three rows in up to two leading dimensions."""
    return st.builds(
        lambda leading, width: (*leading, width), st.sampled_from(LEADING_SHAPES), widths(max_width)
    )


def capacity_widths(
    function: Op,
    arguments: Callable[[int], Sequence[Any]],
    schedule: Schedule | None = None,
    *,
    max_width: int = 2**22,
) -> st.SearchStrategy[int]:
    """Widths that `schedule` can run, around each at which a row outgrows its registers or shared memory.

    `arguments(width)` gives the function's arguments. Their values are not read.
    """
    check_row_function(function)

    def at_width(width: int) -> Callable[..., Schedule]:
        return functools.partial(function.schedule, *arguments(width))

    edges = capacity_edges(at_width, schedule, as_count("max_width", max_width))
    near = [edge + offset for edge in edges for offset in (0, 1, -1, _REACH, -_REACH)]
    if not (
        legal := [width for width in near if width <= max_width and completed(at_width(width), schedule)]
    ):
        raise ArgumentError(
            f"schedule {schedule} meets no capacity limit up to max_width={max_width}; raise it, or use "
            'keep="shared" or "registers" with a function that reads a row twice'
        )
    return st.sampled_from(legal)


def dtypes() -> st.SearchStrategy[np.dtype]:
    """float32, float16, bfloat16 and float64."""
    return st.sampled_from(chosen_dtypes("all"))


def arrays(
    shape: tuple[int, ...], dtype: Any = np.float32, *, values: Names = "all", layouts: Names = "all"
) -> st.SearchStrategy[np.ndarray]:
    """Arrays with one of the named kinds of values, in one of the named memory layouts."""
    if not isinstance(shape, tuple):
        raise ArgumentTypeError(f"shape is {shape!r}; pass a tuple, or use shapes().flatmap(arrays)")
    shape, dtype = tuple(as_count("a length in shape", length, least=0) for length in shape), as_dtype(dtype)

    def build(kind: str, layout: str, seed: int) -> np.ndarray:
        return lay_out_input(generate(kind, shape, dtype, np.random.default_rng(seed)), kind, layout)

    return st.builds(
        build,
        st.sampled_from(chosen_names("values", values, KINDS)),
        st.sampled_from(chosen_names("layouts", layouts, LAYOUTS)),
        st.integers(0, 2**16),
    )


def schedules(
    function: Op,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any] | None = None,
    *,
    max_threads: int = 96,
) -> st.SearchStrategy[Schedule]:
    """Schedules that can run this call, on the backend in use when one is drawn. Any field may be None.

    `max_threads` limits the blocks that are asked for. Small ones keep the simulator quick.
    """
    check_row_function(function)
    if not isinstance(arguments, list | tuple):
        raise ArgumentTypeError(f"arguments is a {type(arguments).__name__}; pass a tuple, such as (x,)")
    complete = functools.partial(function.schedule, *arguments, **(keywords or {}))
    as_count("max_threads", max_threads, least=WARP_SIZE)
    complete()  # bad arguments fail here, and not in every draw
    common = {
        "threads": st.sampled_from([*(count for count in _THREADS if count <= max_threads), None]),
        "exchange": st.sampled_from(["async", "barrier", None]),
        "batch_invariant": st.sampled_from([False, False, False, True]),
    }
    whole = st.builds(
        Schedule,
        cluster=st.sampled_from([*CLUSTER_SIZES, None]),
        keep=st.sampled_from(["shared", "registers", "reread", None]),
        retain=st.sampled_from([None, None, 1]),
        **common,
    )
    packed = st.builds(
        Schedule,
        threads=st.sampled_from([WARP_SIZE, None]),
        keep=st.sampled_from(["registers", "reread", None]),
        rows_per_block=st.sampled_from([2, 4, 16, 32]),
    )
    split = st.builds(Schedule, cluster=st.sampled_from([1, 2]), split=st.sampled_from([2, 3]), **common)
    strips = st.builds(
        Schedule,
        cluster=st.sampled_from([1, 1, 2, 4]),
        threads=common["threads"],
        keep=st.sampled_from(["shared", "registers", "reread", None]),
        exchange=common["exchange"],
        strip=st.sampled_from([2, 8, 32, 128]),
    )
    split_strips = st.builds(Schedule, threads=st.just(WARP_SIZE), split=st.just(2), strip=st.just(8))
    resident = st.builds(
        Schedule, cluster=st.sampled_from([1, 2]), keep=st.just("shared"), split=st.just(2), **common
    )
    online = st.builds(Schedule, split=st.sampled_from([1, 2]), online=st.just(True), **common)
    # One list, so that a failure shrinks towards a plain block.
    kinds = st.sampled_from(
        [whole, whole, whole, packed, split, st.one_of(strips, split_strips, resident, online)]
    )
    return kinds.flatmap(lambda kind: kind).filter(lambda schedule: completed(complete, schedule) is not None)


def interleavings() -> st.SearchStrategy[int]:
    """Seeds for `credit.simulate`. Each is one order of the threads and the asynchronous copies."""
    return st.integers(0, 2**16)
