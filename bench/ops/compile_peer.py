"""torch.compile with static shapes, in its most thorough mode and in its default one."""

import torch

from bench.harness.inductor import MODE, make_inductor_take_turns
from bench.ops.forms import Form, whole_job
from bench.ops.formulas import FORMULAS


def form(op: str, variant: str) -> Form:
    """Each op has at most three shapes and two modes, which is within Dynamo's limit of recompilations."""
    make_inductor_take_turns()
    mode = "default" if variant == "default_mode" else MODE
    return Form(whole_job(op, torch.compile(FORMULAS[op], mode=mode, dynamic=False, fullgraph=True)))
