"""NumPy's names for PyTorch's functions, as far as the composed programs use them."""

from types import SimpleNamespace

from tests.support.autograd import torch

SAME_NAMES = (
    "abs arange clip concatenate cos cumprod cumsum diff exp log1p mean ones_like quantile roll sqrt "
    "stack sum tanh"
)


class Accumulating:
    def __init__(self, function, accumulate):
        self._function, self.accumulate = function, accumulate

    def __call__(self, a, b):
        return self._function(a, b)


def fori_loop(lower, upper, body, state):
    for number in range(lower, upper):
        state = body(number, state)
    return state


IN_TORCH = SimpleNamespace(
    **{name: getattr(torch, name) for name in SAME_NAMES.split()},
    where=lambda condition, a, b: torch.where(condition, a, torch.as_tensor(b, dtype=torch.float64)),
    max=torch.amax,
    min=torch.amin,
    var=lambda a: a.var(correction=0),
    std=lambda a: a.std(correction=0),
    maximum=Accumulating(torch.maximum, lambda a: a.cummax(0).values),
    logaddexp=Accumulating(torch.logaddexp, lambda a: a.logcumsumexp(0)),
    copy=torch.clone,
    flip=lambda a: a.flip(0),
    median=lambda a: a.quantile(0.5),
    sort=lambda a: a.sort(stable=True).values,
    argsort=lambda a, kind: a.argsort(stable=True),
    pad=torch.nn.functional.pad,
    convolve=lambda a, taps, mode: torch.conv1d(a[None], taps.flip(0)[None, None], padding=mode)[0],
    bincount=lambda bins, weights, minlength: weights.new_zeros(minlength).index_add(0, bins, weights),
    fori_loop=fori_loop,
)
