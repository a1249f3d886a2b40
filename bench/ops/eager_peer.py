"""PyTorch's own kernels."""

from bench.ops.forms import Form, whole_job
from bench.ops.formulas import FORMULAS


def form(op: str, variant: str) -> Form:
    return Form(whole_job(op, FORMULAS[op]))
