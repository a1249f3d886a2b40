"""Causal attention as a stage of a pipeline."""

from typing import Any, NamedTuple

import numpy as np

from credit_numba.kernel.backend import Backend
from credit_numba.kernel.launch import Launch
from credit_numba.matmul.attention import (
    QUERIES,
    SLICES,
    THREADS,
    AttentionSizes,
    AttentionVariant,
    attention_source,
)
from credit_numba.matmul.stage import Input, as_words
from credit_numba.matmul.variant import WORD
from credit_numba.sync.orders import Order
from credit_numba.sync.stage import AnyStage, KernelCall


class Heads(NamedTuple):
    number: int
    size: int
    tokens: int  # in a sequence


class AttentionStage(AnyStage):
    """From `[rows, 3 * width]` to `[rows, width]`. A tile is `QUERIES` rows of one head.

    share_semaphores: whether a wait for a tile of Q also covers those of K and V.
    """

    name, takes_tickets, most_consumers = "attention", False, 1

    def __init__(
        self,
        arguments: tuple[str, str],
        rows: int,
        heads: Heads,
        order: Order,
        source: Input,
        share_semaphores: bool,
    ) -> None:
        self.arguments, self.tiles, self.order = arguments, (-(-rows // QUERIES), heads.number), order
        self.outputs = arguments[1:]
        self._head_size, self._awaits = heads.size, source.awaits
        slices = 1 if share_semaphores else SLICES
        self._sizes = AttentionSizes(
            rows, heads.tokens, heads.number * heads.size, source.rows, source.columns, slices
        )

    def call(self, backend: Backend, named: dict[str, Any]) -> KernelCall:
        qkv, out = (named[name] for name in self.arguments)
        variant = AttentionVariant(qkv.dtype, self._head_size, self._awaits, backend.limits.has_clusters)
        launch = Launch(
            (self.tickets, 1, 1), (THREADS, 1, 1), shared_bytes=variant.shared_words * WORD.itemsize
        )
        arguments = tuple(map(np.int64, self._sizes)), as_words(qkv), as_words(out, writable=True)
        return KernelCall(attention_source(variant), launch, arguments)
