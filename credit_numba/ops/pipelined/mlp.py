"""A transformer's feed-forward block: two matrix products with GELU between."""

import functools
import math
from typing import Any

import numpy as np

from credit_numba import sync as pipelines
from credit_numba.cost import devices
from credit_numba.dispatch.libraries import allocate, describe
from credit_numba.dispatch.placement import select_backend
from credit_numba.dispatch.scratch import model_for_scratch
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.backend import Backend
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.cache import BoundedCache
from credit_numba.matmul.checks import check_matrix, check_start
from credit_numba.matmul.launch import Matmul, Scratch
from credit_numba.matmul.product import check_gpu
from credit_numba.matmul.variant import K_TILE
from credit_numba.ops.pipelined import waves
from credit_numba.ops.pipelined.matmul_stage import MatmulStage
from credit_numba.ops.pipelined.waves import Choice, Shape

_SYNCS = ("auto", "stream", "tile", "row")


def mlp(x: Any, w1: Any, w2: Any, sync: str = "auto") -> Any:
    """`gelu(x @ w1.T) @ w2.T` in float16 or bfloat16, with tanh-form GELU. It has no gradient.

    sync: what a tile of the second product waits for: its "row" of the first, each "tile" that it reads,
        or all of it ("stream"). "auto" overlaps them only where that should pay.
    """
    if sync not in _SYNCS:
        raise ArgumentError(f"sync is {sync!r}; use one of {', '.join(map(repr, _SYNCS))}")
    named = _taken(x=x, w1=w1, w2=w2)
    if (backend := select_backend(named)) is None:
        return _on_host(*(each.as_numpy() for each in named.values()))
    check_gpu(backend.limits)
    like = model_for_scratch(named.values())
    rows, (hidden, _), (outputs, _) = named["x"].shape[0], named["w1"].shape, named["w2"].shape
    named |= {
        "h": allocate(like, (rows, hidden), like.dtype),
        "y": allocate(like, (rows, outputs), like.dtype),
    }
    if rows:
        key = backend, sync, *[each[1:4] for each in named.values()]
        (_PLANS.get(key) or _PLANS.add(key, plan(backend, named, sync)))(named)
    return named["y"].owner


def _taken(**given: Any) -> dict[str, Buffer]:
    named: dict[str, Buffer] = {}
    for name, value in given.items():
        if (matrix := describe(name, value)) is None:
            raise ArgumentTypeError(f"{name} is a {type(value).__name__}; pass an array")
        if getattr(value, "requires_grad", False):
            raise ArgumentError(f"{name} requires a gradient, which mlp lacks; pass {name}.detach()")
        named[name] = matrix
        check_matrix(name, matrix, named["x"].dtype)
        check_start(name, matrix)
    (_, inputs), (hidden, _), (outputs, _) = shapes = [each.shape for each in named.values()]
    if shapes[1:] != [(hidden, inputs), (outputs, hidden)]:
        raise ArgumentError(
            "x, w1 and w2 are {}, {} and {}; ".format(*shapes)
            + "pass [batch, inputs], [hidden, inputs] and [outputs, hidden]"
        )
    if outputs % 8 or not outputs:
        raise ArgumentError(f"w2 has {outputs} rows; pad them to a positive multiple of 8")
    return named


def _on_host(x: np.ndarray, w1: np.ndarray, w2: np.ndarray) -> np.ndarray:
    h = x.astype(np.float32) @ w1.astype(np.float32).T
    h = h / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3)))
    return (h.astype(x.dtype).astype(np.float32) @ w2.astype(np.float32).T).astype(x.dtype)


class _InOrder:
    def __init__(self, backend: Backend, like: dict[str, Buffer], choice: Choice) -> None:
        self._first = Matmul(backend, like["x"], like["w1"], like["h"], choice.first, "gelu")
        self._second = Matmul(backend, like["h"], like["w2"], like["y"], choice.second)

    def __call__(self, named: dict[str, Buffer]) -> None:
        self._first(named["x"], named["w1"], named["h"])
        self._second(named["h"], named["w2"], named["y"])


class _Overlapped:
    def __init__(self, backend: Backend, like: dict[str, Buffer], choice: Choice, by_row: bool) -> None:
        tiles = choice.first.tiles(*like["h"].shape), choice.second.tiles(*like["y"].shape)
        self._pipeline, stages = _pipeline(tiles, choice, by_row)
        self._scratch = {each.arguments[3]: Scratch(backend, each.product(backend, like)) for each in stages}

    def __call__(self, named: dict[str, Buffer]) -> None:
        self._pipeline(**named, **{name: make(named["y"]) for name, make in self._scratch.items()})


@functools.cache  # never forgotten, since a CUDA graph may hold a pipeline's tables
def _pipeline(tiles: Any, choice: Choice, by_row: bool) -> tuple[pipelines.Pipeline, list[MatmulStage]]:
    order, covered = pipelines.grouped(choice.group), None if by_row else choice.first.columns // K_TILE
    first = MatmulStage("first product", ("x", "w1", "h", "sums1"), tiles[0], choice.first, order, "gelu")
    second = MatmulStage(
        "second product",
        ("h", "w2", "y", "sums2"),
        tiles[1],
        choice.second,
        order,
        waits=True,
        k_tiles_per_wait=covered,
    )
    dependency = pipelines.Dependency(first, "h", second, pipelines.Row() if by_row else pipelines.Tile())
    return pipelines.Pipeline([first, second], [dependency]), [first, second]


_PLANS: BoundedCache[_InOrder | _Overlapped] = BoundedCache()


def plan(
    backend: Backend, like: dict[str, Buffer], sync: str, choice: Choice | None = None
) -> _InOrder | _Overlapped:
    """For arrays x, w1, w2, h and y, laid out as in `like`."""
    first, second = (Shape(like["x"].shape[0], *like[weights].shape) for weights in ("w1", "w2"))
    profile = devices.for_backend(backend).profile
    choice = choice or waves.choose(first, second, backend.limits, profile)
    if sync == "stream" or (sync == "auto" and not waves.does_overlap_pay(first, second, choice, profile)):
        return _InOrder(backend, like, choice)
    return _Overlapped(backend, like, choice, by_row=sync != "tile")
