"""The training ops in PyTorch's own words, and arguments for them."""

import numpy as np
from hypothesis import strategies as st

from credit_numba import ops
from credit_numba.testing import assert_close, strategies
from tests.support.autograd import by_autograd, check_gradients, torch
from tests.support.compare import FLOAT_DTYPES, as_tuple

F = torch.nn.functional


def _reduced(loss, reduction):
    return loss if reduction == "none" else getattr(loss, reduction)()


def _rms_norm(x, weight=None, eps=1e-6, residual=None):
    total = x if residual is None else x + residual
    y = F.rms_norm(total, x.shape[-1:], weight, eps)
    return y if residual is None else (y, total)


def _cross_entropy(
    logits,
    target,
    weight=None,
    ignore_index=-100,
    reduction="mean",
    label_smoothing=0.0,
    softcap=None,
    z_loss=0.0,
):
    leading, classes = logits.shape[:-1], logits.shape[-1]
    logits = (logits if softcap is None else softcap * torch.tanh(logits / softcap)).reshape(-1, classes)
    if target.is_floating_point():
        target, ignore_index = target.reshape(-1, classes), -100
        counted = shares = torch.ones(len(logits), dtype=torch.float64)
    else:
        target = target.reshape(-1)
        counted = target != ignore_index
        shares = counted if weight is None else counted * weight[target * counted]
    loss = F.cross_entropy(
        logits,
        target,
        weight,
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )
    if z_loss:
        extra = z_loss * counted.double() * logits.logsumexp(-1) ** 2
        loss = loss + (extra.sum() / shares.sum() if reduction == "mean" else _reduced(extra, reduction))
    return loss.reshape(leading) if reduction == "none" else loss


def _logprob_entropy(logits, index, temperature=1.0):
    policy = torch.distributions.Categorical(logits=logits / temperature, validate_args=False)
    return policy.log_prob(index), policy.entropy()


def _kl(log_p, log_q):
    return F.kl_div(log_q, log_p, reduction="none", log_target=True).sum(-1)


def _kl_div(student, teacher, temperature=1.0, reduction="none"):
    return _jsd(student, teacher, 0, temperature, reduction)


def _jsd(student, teacher, beta=0.5, temperature=1.0, reduction="none"):
    student, teacher = (F.log_softmax(logits / temperature, -1) for logits in (student, teacher))
    if beta in (0, 1):
        return _reduced(_kl(student, teacher) if beta else _kl(teacher, student), reduction)
    mixture = torch.logaddexp(teacher + np.log(beta), student + np.log1p(-beta))
    return _reduced(beta * _kl(teacher, mixture) + (1 - beta) * _kl(student, mixture), reduction)


def _group_norm(x, groups, weight=None, bias=None, eps=1e-5, activation=None):
    # PyTorch has no gradient for a bias without a weight.
    weight = torch.ones(x.shape[1], dtype=x.dtype) if weight is None else weight
    y = torch.group_norm(x, groups, weight, bias, eps)
    return F.silu(y) if activation else y


def _pearson(x, y):
    return F.cosine_similarity(x - x.mean(-1, keepdim=True), y - y.mean(-1, keepdim=True), -1, eps=0)


REFERENCES = {
    "softmax": lambda x, axis=-1: x.softmax(axis),
    "log_softmax": lambda x, axis=-1: x.log_softmax(axis),
    "logsumexp": lambda x, axis=-1: x.logsumexp(axis),
    "layer_norm": lambda x, weight=None, bias=None, eps=1e-5: F.layer_norm(
        x, x.shape[-1:], weight, bias, eps
    ),
    "rms_norm": _rms_norm,
    "cross_entropy": _cross_entropy,
    "logprob_entropy": _logprob_entropy,
    "kl_div": _kl_div,
    "jsd": _jsd,
    "group_norm": _group_norm,
    "pearson": _pearson,
}
TRAINING_OPS = list(REFERENCES)


def sample(name, shape, dtype=np.float32, seed=0):
    """The arrays of a usual call, by name. For `group_norm`, rows become images of two groups."""
    random = np.random.default_rng(seed)
    x, other = 3 + 2 * random.standard_normal((2, *shape))
    classes = np.asarray(random.integers(0, shape[-1], shape[:-1]))
    weight, bias = random.uniform(0.5, 1.5, (2, 4 if name == "group_norm" else shape[-1]))
    if name == "group_norm":
        x, other = 3 + 2 * random.standard_normal((2, int(np.prod(shape[:-1])), 4, shape[-1]))
    arguments = {
        "layer_norm": {"x": x, "weight": weight, "bias": bias},
        "rms_norm": {"x": x, "weight": weight},
        "cross_entropy": {"logits": x, "target": classes},
        "logprob_entropy": {"logits": x, "index": classes},
        "kl_div": {"student": x, "teacher": other},
        "jsd": {"student": x, "teacher": other},
        "group_norm": {"x": x, "groups": 2, "weight": weight, "bias": bias},
        "pearson": {"x": x, "y": x + other},
    }.get(name, {"x": x})
    return {key: value.astype(dtype) if _is_floats(value) else value for key, value in arguments.items()}


def _is_floats(value):
    return isinstance(value, np.ndarray) and value.dtype in FLOAT_DTYPES


def variables(name, arguments):
    """PyTorch has no gradient for class weights."""
    names = [key for key, value in arguments.items() if _is_floats(value)]
    return tuple(key for key in names if (name, key) != ("cross_entropy", "weight"))


def check_training_op(name, arguments, schedule=None, **options):
    op, wrt = getattr(ops, name), variables(name, arguments)
    return check_gradients(op, REFERENCES[name], arguments, wrt, schedule, **options)


def check_value(name, arguments, schedule=None, floor=0.0):
    results = as_tuple(getattr(ops, name)(**arguments, schedule=schedule))
    for actual, expected in zip(results, by_autograd(REFERENCES[name], arguments)[0], strict=True):
        assert_close(actual, expected, floor=floor)
    return results


_REDUCTIONS, _TEMPERATURES = ["none", "mean", "sum"], [1.0, 0.6, 2]
_OPTIONS = {
    "layer_norm": {"eps": [1e-5, 0, 3.0]},
    "rms_norm": {"eps": [1e-6, 0, 3.0]},
    "cross_entropy": {
        "reduction": _REDUCTIONS,
        "label_smoothing": [0.0, 0.1, 1],
        "softcap": [None, 5.0, 30],
        "z_loss": [0.0, 0.05],
    },
    "logprob_entropy": {"temperature": _TEMPERATURES},
    "kl_div": {"temperature": _TEMPERATURES, "reduction": _REDUCTIONS},
    "jsd": {"beta": [0.5, 0.2, 0.9, 0, 1.0], "temperature": _TEMPERATURES, "reduction": _REDUCTIONS},
    "group_norm": {"eps": [1e-5, 3.0], "activation": [None, "silu"], "groups": [2, 1, 4]},
}
# Narrower rows have results that cancel, and a test of their own.
_NARROWEST = 8


@st.composite
def calls(draw, name, max_width, leading_shapes=tuple(strategies.LEADING_SHAPES)):
    """Arguments with any of the op's options, and with dtypes that may be mixed."""
    leading, dtype = draw(st.sampled_from(leading_shapes)), draw(strategies.dtypes())
    shape = (*leading, max(_NARROWEST, draw(strategies.widths(max_width))))
    random = np.random.default_rng(seed := draw(st.integers(0, 2**16)))
    arguments = sample(name, shape, dtype, seed)
    arguments |= {key: draw(st.sampled_from(values)) for key, values in _OPTIONS.get(name, {}).items()}
    for key in ("weight", "bias"):
        if key in arguments and draw(st.booleans()):
            del arguments[key]
    if name in ("softmax", "log_softmax", "logsumexp"):
        axis = draw(st.integers(-len(shape), len(shape) - 1))
        arguments = {"x": np.ascontiguousarray(np.moveaxis(arguments["x"], -1, axis)), "axis": axis}
    elif name == "rms_norm" and draw(st.booleans()):
        arguments["residual"] = random.standard_normal(shape).astype(dtype)
    elif name == "group_norm" and draw(st.booleans()):
        arguments["x"] = np.moveaxis(np.moveaxis(arguments["x"], 1, -1).copy(), -1, 1)  # channels last
    elif name == "cross_entropy":
        arguments |= _targets(draw, random, arguments["target"], shape, dtype)
    for key, value in list(arguments.items())[1:]:
        if _is_floats(value) and dtype.itemsize == 2 and draw(st.booleans()):
            arguments[key] = value.astype(np.float32)
        elif isinstance(value, np.ndarray) and value.dtype == np.int64 and draw(st.booleans()):
            arguments[key] = value.astype(np.int32)
    return arguments


def _targets(draw, random, classes, shape, dtype):
    weight = {"weight": random.uniform(0.5, 1.5, shape[-1]).astype(dtype)} if draw(st.booleans()) else {}
    kind = draw(st.sampled_from(["classes", "padded", "a class ignored", "probabilities"]))
    if kind == "probabilities":
        return weight | {"target": random.dirichlet(np.ones(shape[-1]), shape[:-1]).astype(dtype)}
    ignored = -100 if kind == "padded" else int(classes.flat[0] + 1) % shape[-1]
    if kind != "classes" and classes.size > 1:
        classes.flat[-1] = ignored
    return weight | {"target": classes, "ignore_index": ignored}
