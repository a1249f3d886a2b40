"""Each function's definition, for float64 tensors."""

from collections.abc import Callable
from typing import Any

from torch.nn import functional

from bench.rows import reference
from bench.rows.points import WORKLOADS

REFERENCES: dict[str, Callable[..., Any]] = {
    **{name: getattr(reference, name) for name in WORKLOADS},
    "softmax": lambda x: (x.softmax(-1),),
    "variance": lambda x: (x.var(-1, correction=0),),
    "gate": lambda x, y: (functional.silu(x) * y,),
    "sum_of_squares": lambda x: (x.square().sum(-1),),
    "scaled_tanh": lambda x, weight: (weight * (x / x.abs().mean(-1, keepdim=True)).tanh(),),
    "log_softmax": lambda x: (x.log_softmax(-1),),
    "logsumexp": lambda x: (x.logsumexp(-1),),
    "rms_norm": lambda x, weight: (functional.rms_norm(x, weight.shape, weight, 1e-6),),
    "layer_norm": lambda x, weight, bias: (functional.layer_norm(x, weight.shape, weight, bias),),
    "add_and_normalise": lambda x, residual: (functional.normalize(x + residual, dim=-1), x + residual),
    "cosine": lambda x, y: (functional.cosine_similarity(x, y, dim=-1),),
    "min_max_scale": lambda x: ((x - x.amin(-1, True)) / (x.amax(-1, True) - x.amin(-1, True)),),
    "distillation_gradient": lambda student, teacher: (student.softmax(-1) - teacher.softmax(-1),),
}
