"""A call on some of a batch's rows, which gives those rows what the whole call would.

The body is traced once, for the whole batch. Its means, its random numbers and the roles of its arguments
are then the whole batch's, whatever the shape of a part.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from credit_numba.intrinsics.convert import FLOAT64, INT64
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.rowwise.compile import Compilation, compile_traced
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.frontend.trace import Output, Result
from credit_numba.rowwise.ir.core import Input
from credit_numba.rowwise.ir.node import ancestors
from credit_numba.rowwise.ir.types import Level

# An input of a part: each row's place in the whole batch.
ROW_NUMBERS = "row numbers"


def with_row_numbers(compilation: Compilation) -> Compilation:
    """If it numbers its rows, the same function with those numbers as the input `ROW_NUMBERS`."""
    traced = compilation.traced
    roots = [*(output.node for output in traced.outputs), *(at for at, _ in compilation.checks)]
    found = [at for at in ancestors(traced.graph.nodes, roots) if traced.graph.nodes[at].op == "row_number"]
    if not found:
        return compilation
    graph = copy.copy(traced.graph)
    # Compiling adds nodes, which the original must not see.
    vars(graph).update(
        {name: each.copy() for name, each in vars(graph).items() if isinstance(each, list | dict | set)}
    )
    for at in found:
        graph.nodes[at] = graph.nodes[at]._replace(primitive=Input(ROW_NUMBERS, INT64, Level.ROW))
    batch = traced.batch
    batch = batch.with_passive(ROW_NUMBERS, blank(batch.leading, INT64), batch.full_labels(Role.PER_ROW))
    return compile_traced(traced._replace(graph=graph, batch=batch))


def row_numbers(leading: Sequence[int], slices: Sequence[slice]) -> np.ndarray:
    numbers = np.zeros((), INT64)
    for length, part in zip(leading, slices, strict=True):
        numbers = numbers[..., None] * length + np.arange(*part.indices(length))
    return numbers


def part_of(whole: Compilation, leading: tuple[int, ...], buffers: Mapping[str, Buffer]) -> Compilation:
    """For the rows in `buffers`, which are as `Batch.view` gives them. Totals over all rows are among those.

    A sum over rows comes out as the part's own sum, neither divided nor rounded to the result's dtype.
    """
    batch = replace(whole.batch, leading=leading, buffers=dict(buffers))

    def partial(result: Result, output: Output) -> Result:
        if whole.batch.has_every_row(result.labels):
            return result
        is_direct = batch.has_every_row(result.labels) and output.role is not Role.SHARED
        return Result(result.labels, output.dtype if is_direct else FLOAT64)

    results = tuple(map(partial, whole.results, whole.traced.outputs))
    return whole._replace(traced=whole.traced._replace(results=results), batch=batch, earlier={})
