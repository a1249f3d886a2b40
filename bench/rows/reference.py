"""The workloads' definitions, for float64 tensors. No contender shares this code."""

from torch import Tensor

from bench.harness.timing import Tensors


def _sum(values: Tensor) -> Tensor:
    return values.sum(-1, keepdim=True)


def _mean(values: Tensor) -> Tensor:
    return _sum(values) / values.shape[-1]


def layer_norm_backward(x: Tensor, dy: Tensor, gamma: Tensor) -> Tensors:
    centred = x - _mean(x)
    deviation = (_mean(centred * centred) + 1e-5).sqrt()
    normalised = centred / deviation
    upstream = dy * gamma
    return ((upstream - _mean(upstream) - normalised * _mean(upstream * normalised)) / deviation,)


def weighted_variance_backward(x: Tensor, w: Tensor, dy: Tensor) -> Tensors:
    fraction = w / (_sum(w) + 1e-5)
    centred = x - _sum(fraction * x)
    variance = _sum(fraction * centred * centred) + 1e-5
    return ((dy - fraction * (_sum(dy) + centred * (_sum(dy * centred) / variance))) / variance.sqrt(),)


def pearson_backward(x: Tensor, y: Tensor, grad: Tensor) -> Tensors:
    a, b = x - _mean(x), y - _mean(y)
    aa, bb, ab = _sum(a * a) + 1e-6, _sum(b * b) + 1e-6, _sum(a * b)
    gain = grad / (aa * bb).sqrt()
    return gain * (b - a * (ab / aa)), gain * (a - b * (ab / bb))


def softmax_logits_backward(logits: Tensor, dy: Tensor) -> Tensors:
    exponentials = (logits - logits.amax(-1, keepdim=True)).exp()
    p = exponentials / _sum(exponentials)
    return (p * (dy - _sum(p * dy)),)


def lars_step(w: Tensor, g: Tensor, m: Tensor) -> Tensors:
    update = 0.9 * m + g + 0.01 * w
    step = 1e-3 * 0.02 * _sum(w * w).sqrt() / (_sum(update * update).sqrt() + 1e-6)
    return w - step * update, update


def quantize_rows(x: Tensor) -> Tensors:
    """The quotients stay unrounded, so that the check can tell a near-tie from a mistake."""
    scale = x.abs().amax(-1, keepdim=True) / 127
    return x / scale.masked_fill(scale == 0, 1), scale[:, 0]
