"""Each function's definition, for float64 tensors."""

from collections.abc import Callable
from typing import Any

from torch.nn import functional

from bench.rows import reference
from bench.rows.points import WORKLOADS


def _entropy(x: Any) -> Any:
    p = x.softmax(-1)
    return -(p * (p + 1e-12).log()).sum(-1)


def _divergence(p: Any, q: Any) -> Any:
    p, q = p / p.sum(-1, True), q / q.sum(-1, True)
    return ((p - q) * (p / q).log()).sum(-1)


def _cross_entropy(logits: Any, place: Any) -> Any:
    is_target = functional.one_hot((1024 * place[:, 0]).long(), logits.shape[-1])
    return -(logits.log_softmax(-1) * is_target).sum(-1), logits.softmax(-1) - is_target


def _jsd(student: Any, teacher: Any) -> Any:
    p, q = student.softmax(-1), teacher.softmax(-1)
    ratios = [(2 * each / (p + q)).log() for each in (p, q)]
    from_p, from_q = (p * ratios[0]).sum(-1, True), (q * ratios[1]).sum(-1, True)
    return (from_p + from_q)[:, 0] / 2, p * (ratios[0] - from_p) / 2


REFERENCES: dict[str, Callable[..., Any]] = {
    **{name: getattr(reference, name) for name in WORKLOADS},
    "softmax": lambda x: (x.softmax(-1),),
    "variance": lambda x: (x.var(-1, correction=0),),
    "gate": lambda x, y: (functional.silu(x) * y,),
    "sum_of_squares": lambda x: (x.square().sum(-1),),
    "scaled_tanh": lambda x, weight: (weight * (x / x.abs().mean(-1, keepdim=True)).tanh(),),
    "z_score": lambda x: ((x - x.mean(-1, True)) / x.std(-1, correction=0, keepdim=True),),
    "cumsum": lambda x: (x.cumsum(-1),),
    "entropy": lambda x: (_entropy(x),),
    "top_probability": lambda x: (x.softmax(-1).amax(-1),),
    "argmax": lambda x: (x.argmax(-1),),
    "median": lambda x: (x.quantile(0.5, -1),),
    "top_k": lambda x: (x.topk(50).values.flip(-1),),
    "filter_logits": lambda x: (x * (x >= x.topk(50).values[:, -1:]),),
    "cross_entropy": _cross_entropy,
    "jsd": _jsd,
    **dict.fromkeys(("sample", "sample_top_p", "sample_top_k"), lambda x: (x.new_zeros(len(x)),)),
    "log_softmax": lambda x: (x.log_softmax(-1),),
    "logsumexp": lambda x: (x.logsumexp(-1),),
    "rms_norm": lambda x, weight: (functional.rms_norm(x, weight.shape, weight, 1e-6),),
    "layer_norm": lambda x, weight, bias: (functional.layer_norm(x, weight.shape, weight, bias),),
    "add_and_normalise": lambda x, residual: (functional.normalize(x + residual, dim=-1), x + residual),
    "cosine": lambda x, y: (functional.cosine_similarity(x, y, dim=-1),),
    "min_max_scale": lambda x: ((x - x.amin(-1, True)) / (x.amax(-1, True) - x.amin(-1, True)),),
    "distillation_gradient": lambda student, teacher: (student.softmax(-1) - teacher.softmax(-1),),
    "running_maximum": lambda x: (x.cummax(-1).values,),
    "nearest": lambda x: (x.abs().argmin(-1),),
    "divergence": lambda p, q: (_divergence(p, q),),
    "upper_quartile": lambda x: (x.quantile(0.75, -1),),
}
