"""The row compiler, from a Python body to what a target runs."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from credit_numba.kernel.buffer import blank
from credit_numba.rowwise import functions  # noqa: F401  It registers NumPy's functions.
from credit_numba.rowwise.frontend.arguments import Argument, Role
from credit_numba.rowwise.frontend.batch import Batch
from credit_numba.rowwise.frontend.trace import Result, Traced, trace
from credit_numba.rowwise.ir.host_part import HostPart
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.staging.checks import run_time_checks
from credit_numba.rowwise.staging.extraction import extract
from credit_numba.rowwise.staging.forms import Form, lower, simplify
from credit_numba.rowwise.staging.program import Program

# Each is called after every stage, with its name, nodes and roots. The tests add `ir.verify.verify`.
observers: list[Callable[[str, Sequence[Node], Sequence[int], bool], None]] = []


class Compilation(NamedTuple):
    traced: Traced  # NumPy evaluates this
    checks: Sequence[tuple[int, str]]  # in that graph
    program: Program  # a kernel runs this
    sizes: tuple[int, ...]
    batch: Batch
    input_names: tuple[str, ...]
    parameters: HostPart
    earlier: dict[str, "Compilation"]  # inputs taken over all rows, by launches of their own

    @property
    def results(self) -> tuple[Result, ...]:
        return self.traced.results


def compile_body(
    body: Callable[..., Any], arguments: dict[str, Argument], batch: Batch, overwritten: Collection[str] = ()
) -> Compilation:
    """A gradient's body differentiates as it is traced. The outputs replace the `overwritten` inputs."""
    return compile_traced(trace(body, arguments, batch), overwritten)


def compile_traced(traced: Traced, overwritten: Collection[str] = ()) -> Compilation:
    graph, batch = traced.graph, traced.batch
    on_host, in_kernel = run_time_checks(traced)
    form = Form(traced.outputs, in_kernel)
    _observe("tracing", graph.nodes, form.roots)

    simplified, totals = simplify(graph, form, traced.is_quick)
    _observe("simplifying", simplified.graph.nodes, simplified.roots)
    earlier = {name: compile_traced(traced.of_total(position)) for name, position in totals.items()}
    for name, of_total in earlier.items():
        batch = batch.with_passive(name, blank((), of_total.results[0].dtype))

    addressable = {name for name, role in batch.roles.items() if role in (Role.ROW, Role.SHARED)}
    lowered = lower(simplified, addressable - set(overwritten), graph.is_long, traced.is_coarse)
    _observe("lowering", lowered.graph.nodes, lowered.roots, is_lowered=True)

    program, sizes, names, parameters = extract(lowered, batch, bool(overwritten))
    _observe("extraction", program.nodes, [output.node for output in program.outputs], is_lowered=True)
    host = HostPart(lowered.graph.nodes, parameters, on_host)
    return Compilation(traced, form.checks, program, sizes, batch, names, host, earlier)


def _observe(stage: str, nodes: Sequence[Node], roots: Sequence[int], is_lowered: bool = False) -> None:
    for observer in observers:
        observer(stage, nodes, roots, is_lowered)
