"""A function's roots as they move from graph to graph: one set for ordinary rows, and perhaps a fallback."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.frontend.graph import Graph
from credit_numba.rowwise.frontend.trace import Output
from credit_numba.rowwise.ir.builder import Builder
from credit_numba.rowwise.ir.node import ancestors
from credit_numba.rowwise.ir.primitive import Reach
from credit_numba.rowwise.primitives.elementwise import apply
from credit_numba.rowwise.staging.cheaper import CheaperForms
from credit_numba.rowwise.staging.lower import Lower
from credit_numba.rowwise.staging.simplify import Simplify


class Form(NamedTuple):
    outputs: Sequence[Output]
    checks: Sequence[tuple[int, str]]
    is_usual: int | None = None  # where it is false, the next form computes the row

    @property
    def roots(self) -> list[int]:
        others = [] if self.is_usual is None else [self.is_usual]
        written = [at for output in self.outputs for at in (output.node, *output.patch)]
        return [*written, *(at for at, _ in self.checks), *others]

    def moved(self, run: Callable[[list[int]], list[int]]) -> "Form":
        moved = dict(zip(self.roots, run(self.roots), strict=True))
        return Form(
            [
                output._replace(node=moved[output.node], patch=tuple(moved[at] for at in output.patch))
                for output in self.outputs
            ],
            [(moved[at], message) for at, message in self.checks],
            None if self.is_usual is None else moved[self.is_usual],
        )


class Forms(NamedTuple):
    graph: Builder
    forms: list[Form]

    @property
    def roots(self) -> list[int]:
        return [root for form in self.forms for root in form.roots]


def simplify(traced: Graph, form: Form, is_quick: bool) -> tuple[Forms, dict[str, int]]:
    """With the values that are taken over all rows: the names of their inputs, and their traced nodes."""
    graph, may_fall_back = Builder(), _may_fall_back(traced, form)
    first = Simplify(traced, graph, form.roots, is_quick, is_usual=may_fall_back)
    forms = [form.moved(first.run)]
    if conditions := dict.fromkeys(first.conditions):
        is_usual = functools.reduce(functools.partial(apply, graph, "bitwise_and"), conditions)
        second = Simplify(traced, graph, form.roots, is_quick, is_usual=False)
        forms = [forms[0]._replace(is_usual=is_usual), form.moved(second.run)]
    return Forms(graph, forms), first.totals


def _may_fall_back(graph: Graph, form: Form) -> bool:
    """A fallback has no tables or steps of its own. Other functions take its way in every row."""
    nodes = [graph.nodes[at] for at in ancestors(graph.nodes, form.roots)]
    return not graph.is_long and all(
        (node.primitive.reach in (Reach.NONE, Reach.OWN) and (not node.is_row or node.extent == graph.width))
        or node.op.startswith("reduce")
        or (node.op == "take" and not node.is_row)
        for node in nodes
    )


def lower(simplified: Forms, addressable: Collection[str], is_long: bool, is_coarse: bool) -> Forms:
    cheaper = CheaperForms(simplified.graph, simplified.roots, is_coarse)
    nodes, rewrite = simplified.graph.nodes, Lower(simplified.graph, addressable, is_long, cheaper)

    def written_directly(output: Output) -> Output:
        """A group's first thread writes its value, and a sparse row is filled and then patched."""
        node = nodes[output.node]
        if node.op == "per_group" and output.role is Role.ROW:
            return output._replace(node=node.operands[0], every=node.primitive.size)
        if node.op == "sparse" and output.role is Role.ROW:
            return output._replace(node=node.operands[1], patch=node.operands[2:])
        return output

    def lowered(form: Form) -> Form:
        form = form.moved(rewrite.run)
        written = rewrite.graph.in_one_direction([output.node for output in form.outputs])
        return form._replace(
            outputs=[each._replace(node=at) for each, at in zip(form.outputs, written, strict=True)]
        )

    forms = [form._replace(outputs=list(map(written_directly, form.outputs))) for form in simplified.forms]
    rewrite.run(simplified._replace(forms=forms).roots)
    return Forms(rewrite.graph, list(map(lowered, forms)))
