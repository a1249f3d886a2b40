"""Float64 PyTorch as the reference for values and gradients. Importing this skips a test file without it."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.rowwise.runtime.op_impl import impl
from credit_numba.testing import assert_close
from tests.support.compare import FLOAT_DTYPES, as_tuple

torch = pytest.importorskip("torch")


def widened(value):
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(value.astype(np.float64 if value.dtype in FLOAT_DTYPES else np.int64, order="C"))


def by_autograd(function, arguments, wrt=(), upstream=1.0):
    """The results of `function(**arguments)`, and the gradients."""
    tensors = {name: widened(value) for name, value in arguments.items()}
    tensors |= {name: widened(np.asarray(arguments[name])).requires_grad_() for name in wrt}
    values = as_tuple(function(**tensors))
    pairs = zip(values, as_tuple(upstream), strict=True) if wrt else ()
    terms = [(value * widened(each)).sum() for value, each in pairs if each is not None]
    if (total := sum(terms, torch.zeros(()))).requires_grad:
        total.backward()
    gradients = [tensors[name].grad for name in wrt]
    return [value.detach().numpy() for value in values], [
        np.zeros(np.shape(arguments[name])) if gradient is None else gradient.numpy()
        for name, gradient in zip(wrt, gradients, strict=True)
    ]


def upstream_for(op, arguments):
    """Random, and with one sign for each result that is not a row, so that sums of them do not cancel."""
    layout, random = impl(op).layout(impl(op).bind((), arguments)[0]), np.random.default_rng(7)
    upstreams = [
        np.asarray(random.uniform(-1 if layout.is_full(labels) else 0.5, 1.5, shape)).astype(dtype)
        for (labels, dtype), shape in zip(layout.results, layout.shapes, strict=True)
    ]
    return tuple(upstreams) if len(upstreams) > 1 else upstreams[0]


def check_gradients(op, reference, arguments, wrt, schedule=None, upstream=None, floor=0.0):
    """Compare `value_and_grad` with autograd, and return its values and gradients, as two tuples."""
    upstream = upstream_for(op, arguments) if upstream is None else upstream
    value, gradients = credit.value_and_grad(op, wrt)(**arguments, upstream=upstream, schedule=schedule)
    values, expected = by_autograd(reference, arguments, wrt, upstream)
    for actual, wanted in zip(as_tuple(value), values, strict=True):
        assert_close(actual, wanted, floor=floor)
    for name, actual, wanted in zip(wrt, gradients, expected, strict=True):
        assert actual.dtype == getattr(arguments[name], "dtype", actual.dtype), name
        assert_close(actual, wanted, floor=floor)
    return as_tuple(value), gradients
