"""Which library's meaning a body gets, what is refused, and what a body in PyTorch's spelling costs."""

import math
import subprocess
import sys
import types

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError, RowFunctionError
from tests.support.as_torch import F, arguments, assert_as_torch, prepared, torch

X = arguments()["x"]
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint


class RoundThrough(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.round())
    backward = staticmethod(lambda context, upstream: upstream)


def standardised(x):
    return (x - x.mean(-1)) / x.std(-1)


def in_numpy(x):
    return np.abs(x) / x.std()


def sorted_in_place(x):
    x.sort()
    return x


@pytest.mark.parametrize(
    "body",
    [
        standardised,
        sorted_in_place,
        lambda x: x.max(-1) + x.var() + x.size,
        lambda x: x.repeat(2),
        lambda x: x.reshape(4, 6).transpose(0, 1),
        lambda x: x.var() + torch.finfo(torch.float32).eps * torch.tensor(4.0).sqrt().item(),
        lambda x: (
            x.var() * hasattr(x, "exp") + x.std() * torch.is_tensor(x) + x.std() + isinstance(x, torch.Tensor)
        ),
    ],
)
def test_a_body_that_numpy_can_run_keeps_its_meaning(body):
    expected = np.stack([body(row.copy()) for row in X.numpy()])
    np.testing.assert_allclose(credit.rowwise(body)(X), expected, 1e-12)


def test_a_tensor_of_one_number_from_outside_is_a_number():
    two = torch.tensor(2.0)
    np.testing.assert_allclose(credit.rowwise(lambda x: two * x.var())(X), 2 * X.numpy().var(1))


@pytest.mark.parametrize(
    "body",
    [
        lambda x: x.var().sqrt(),
        lambda x: x.std(-1) + x.mean(dim=-1),
        lambda x: x.std() * x.size(-1),
        lambda x: x.std() * x.sum(dtype=torch.float64),
        lambda x: standardised(x).tanh(),
        lambda x: torch.exp(x) * sum(x[i:].var() for i in range(2)),
        lambda x: x.exp() if x.std() > 1.0 else x.sin(),
        lambda x: x.exp() * (isinstance(x, torch.Tensor) + torch.is_tensor(x) + hasattr(x, "detach")),
        lambda x: x.exp() * (x.dtype == torch.float64) * x.dtype.is_floating_point,
        "s = x.std(); v, i = x.max(-1); (s + v).exp()",
        "x.repeat(2, 1).exp()",
    ],
)
def test_any_sign_of_pytorch_gives_its_meaning_to_the_whole_body(body):
    assert_as_torch(body)


def capped(x, cap):
    return x.clamp(max=cap) if cap else x


@pytest.mark.parametrize(
    "body",
    [
        lambda x, flag: (torch.exp(x) if flag else x).std(),
        lambda x, flag: (F.silu(x) if flag else x).repeat(2),
        lambda x, flag: x.var() + (x.mean(dim=-1) if flag else 0),
        lambda x, flag: x.var() + ((x * 2).exp() if flag else x),
        lambda x, flag: standardised(capped(x, flag)),
    ],
)
def test_a_sign_that_a_call_skips_does_not_leave_it_numpys_meaning(body):
    op = credit.rowwise(body)
    torch.testing.assert_close(op(X, True), torch.stack([body(row, True) for row in X]))
    with pytest.raises(RowFunctionError, match="only on lines that this call skips"):
        op(X, False)


def test_a_branch_with_no_sign_keeps_numpys_meaning():
    config = types.SimpleNamespace(dim=6, norm=True)

    def body(x):
        return x.reshape(-1, config.dim).std(-1) * math.sqrt(2) if config.norm else np.exp(x)

    np.testing.assert_allclose(credit.rowwise(body)(X), np.stack([body(row) for row in X.numpy()]))


SCALES = {torch.float64: 2, torch.float16: 3}


@pytest.mark.parametrize(
    "body",
    [
        lambda x: x.half() if x.dtype != torch.float64 else x * 2,
        lambda x: x * (torch.float64 == x.dtype) + (x.dtype is torch.float64),
        lambda x: x * SCALES.get(x.dtype, 1) + (x.dtype in SCALES),
        lambda x: x * x.dtype.is_floating_point,
    ],
)
def test_a_dtype_equals_pytorchs_with_no_other_sign(body):
    assert_as_torch(body)


def test_a_dtype_equals_one_that_is_an_argument():
    assert torch.equal(credit.rowwise(lambda x, dtype: x * (x.dtype == dtype))(X, torch.float64), X)


def test_pythons_numbers_have_no_gradient():
    assert_as_torch(lambda x: x.exp() / float(x.abs().max()) * math.sqrt(x.square().sum()))
    op = credit.rowwise(lambda x, gain: x.exp() * math.sqrt(gain))
    np.testing.assert_allclose(credit.grad(op, "gain")(X, 4.0, upstream=1.0), X.exp().sum() / 4)


def test_numpys_helpers_and_other_row_functions_keep_their_own_meanings():
    neutral, spelled = credit.rowwise(standardised), credit.rowwise(lambda x: x.var(dim=-1))
    rows = X.numpy()
    np.testing.assert_allclose(credit.rowwise(lambda x: neutral(x).exp())(X), neutral(X).exp())
    np.testing.assert_allclose(credit.rowwise(lambda x: spelled(x) / x.var())(X), 24 / 23)
    expected = np.stack([in_numpy(row) for row in rows]) * rows.var(1, ddof=1, keepdims=True)
    np.testing.assert_allclose(credit.rowwise(lambda x: in_numpy(x) * torch.var(x))(X), expected)


def test_both_spellings_may_mix_where_they_agree():
    def body(x):
        assert_both = (x.dtype == torch.float64) * (x.dtype == np.float64)
        return (
            np.exp(x).softmax(-1) * x.var(ddof=0) * x.std(correction=1) * np.ones(24, x.dtype) * assert_both
        )

    expected = X.exp().softmax(-1) * X.var(1, False, True) * X.std(1, keepdim=True)
    torch.testing.assert_close(credit.rowwise(body)(X), expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: np.exp(x.float()) / x.std(), "correction=1 for PyTorch's, or ddof=0"),
        (lambda x: x.var(axis=-1).sqrt(), "uses both spellings"),
        (lambda x: x.max(-1)[0] / x.std(), "does not show which it means"),
        (lambda x: np.exp(x.max(-1)) + x.exp(), r"write torch.max\(x, ...\) or np.max"),
        (lambda x: x.softmax(dim=1), "dim is 1, but the body sees one row.*dim=-1"),
        (lambda x: torch.unique(x), "length would differ between rows"),
        (lambda x: x.exp().nonzero()[0], r"torch.where\(mask\)"),
        (lambda x: x[(x > 0).byte()], "uint8 index as a mask"),
        (lambda x: x.exp()[x > 0], "length differs between rows"),
        (lambda x: x.i0().exp(), "`i0` cannot be part"),
        (lambda x: torch.cumulative_trapezoid(x), "docs/torch-spelling.md"),
        (lambda x: F.prelu(x, x[:1]), "nearest that can is `relu`"),
        (lambda x: torch.fft.rfft(x), "there is no FFT"),
        (lambda x: F.dropout(x), "credit.default_rng"),
        (lambda x: x + torch.randn_like(x), "credit.default_rng"),
        (lambda x: torch.distributions.Categorical(logits=x).entropy(), "write the formula"),
        (lambda x: x.exp().sofmax(-1), "nearest that can is `softmax`"),
        (lambda x: x.unsqueeze_(0), r"write x = x.unsqueeze\("),
        (lambda x: x.exp().numpy(), "do this outside"),
        (lambda x: x.exp().values, "one tensor, so it has no `values`"),
        (lambda x: x.exp(3), "`exp` cannot take these arguments"),
        (lambda x: x.exp() * X[0], "Tensor from outside; pass it as an argument"),
        (lambda x: X[0][x.argmax(dim=0)], "Tensor from outside; pass it as an argument"),
        (lambda x: x.topk(25), "k is 25; use 0 to 24"),
        (lambda x: x.split([3, 4]), "must add up"),
        (lambda x: x.masked_fill(x, 0), "pass bools"),
        (lambda x: x.gather(0, x), "tensor of integers"),
        (lambda x: x.exp().view(torch.int64), "cannot read bits"),
        (lambda x: F.one_hot(x.argmax()), "pass num_classes"),
        (lambda x: F.layer_norm(x, (3, 24)), "normalized_shape is"),
        (lambda x: F.kl_div(x, x, reduction="batchmean"), 'use reduction="sum"'),
        (lambda x: F.cross_entropy(x, x.argmax(), x), 'cancel its weight; use reduction="none"'),
        (lambda x: x * torch.arange(2**40), "arange's length"),
        (lambda x: RoundThrough.apply(x * 4), "credit.custom_grad"),
        (lambda x: checkpoint(torch.exp, x, use_reentrant=False), "with no checkpoint"),
        (lambda x: x.exp() if torch.is_grad_enabled() else x, "cannot read the grad mode"),
        (lambda x: x.exp() * getattr(x, "requires_grad", False), "differentiated as a whole"),
        (lambda x: torch.vmap(torch.exp)(x), "apply them to the row function itself"),
        (lambda x: torch.kl_div(x, x.exp()), "torch.nn.functional's; call that one"),
        (lambda x: setattr(x.clone(), "data", x.round()), r"write x.data.copy_\("),
        (lambda x: setattr(x.exp(), "requires_grad", False), r"use x.detach\("),
        (lambda x: setattr(x * 2, "flat", 0), r"write x\[...\] = values"),
        (lambda x: setattr(x * 2, "real", 0), r"write x\[...\] = values"),
    ],
)
def test_a_refusal_names_the_line_and_the_fix(body, message):
    with pytest.raises(RowFunctionError, match=message) as caught:
        credit.rowwise(body)(X)
    assert f"{__file__}:{body.__code__.co_firstlineno}," in str(caught.value)


@pytest.mark.parametrize("line", ["x.gather(-1, t[None])", "F.one_hot(t, 24) * x", "F.cross_entropy(x, t)"])
@pytest.mark.parametrize("label", [-1, 24])
def test_a_label_outside_the_row_fails_the_call(line, label):
    with pytest.raises(ArgumentError, match="outside"):
        prepared(line)[1](X, torch.tensor([0, label, 1]))


def test_clamp_passes_the_gradient_at_its_bounds_and_hardtanh_does_not():
    """Written out, since PyTorch's releases differ here."""
    x = torch.tensor([[-2.0, -1, 0, 1, 2]])
    for body, expected in ((lambda x: x.clamp(-1, 1), [0, 1, 1, 1, 0]), (F.hardtanh, [0, 0, 1, 0, 0])):
        assert credit.grad(credit.rowwise(body))(x, upstream=1.0).tolist() == [expected]


@torch.no_grad()
def scale_of(x):
    return x.abs().max()


def with_no_grad(x, y):
    z = x * y
    with torch.no_grad():
        weight, part = x * y, y[:12]
        z.clamp_(max=0.3)
        z[:2] = 5
    return z * weight / scale_of(x) + part.sum()


def only_no_grad(x):
    with torch.no_grad():
        weight = x * 2
    return x * weight


@torch.no_grad()
def doubled(x):
    return 2 * x


def python_under_no_grad(x):
    pair, square = x[:2] * 2, x.view(4, 6)
    with torch.no_grad():
        (first, _), total, turned = pair, sum([x, x]), square.T
    return x * first * total * turned.sum()


@pytest.mark.parametrize("body", [with_no_grad, only_no_grad, python_under_no_grad, lambda x: x * doubled(x)])
def test_no_grad(body):
    assert_as_torch(body)


@pytest.mark.parametrize(
    "call",
    [
        *["double()", "to(x.dtype)", "type_as(x)", "contiguous()", "flatten()", "positive()", "clone()"],
        *["view(-1)", "reshape(24)", "squeeze()", "t()", "expand_as(x)", "ravel()", "to(copy=True)"],
        *["permute(0)", "transpose(0, 0)", "movedim(0, 0)", "narrow(0, 0, 24)", "float().double()"],
    ],
)
def test_under_no_grad_only_a_call_that_returns_its_tensor_keeps_the_gradient(call):
    assert_as_torch(f"with torch.no_grad(): z = x.{call}; z * x", tolerance=1e-6)


@pytest.mark.parametrize("call", ["as_tensor(x)", "broadcast_tensors(x, a)[0]", "broadcast_tensors(x, a)[1]"])
def test_under_no_grad_a_function_may_return_its_tensor_too(call):
    assert_as_torch(f"with torch.no_grad(): z = torch.{call}; z * x")


def test_a_half_precision_row_keeps_its_gradient_through_a_cast_to_its_own_dtype():
    def body(x):
        z = x * 2
        with torch.no_grad():
            return z.half()

    assert_as_torch(body, tolerance=1e-2, dtype=torch.float16)


@pytest.mark.parametrize("mode", ["set_grad_enabled(False)", "set_grad_enabled(True)", "enable_grad()"])
def test_a_grad_mode_is_a_sign_of_pytorch(mode):
    assert_as_torch(f"with torch.{mode}: s = x.max(); x / s / x.std()")


@pytest.mark.parametrize(
    "line",
    [
        "z = x.clone(); z.data.copy_(z.data.round()); z",
        "torch.linalg.diagonal(x.view(2, 3, 4)), torch.linalg.diagonal(x.view(2, 3, 4), offset=1, dim1=0)",
        "z = x * 1; torch.as_tensor(z).mul_(2); z",
        "z = x * 1; torch.einsum('ij->ji', z.view(4, 6))[0].mul_(2); z, torch.einsum('...i->...', z)",
        "torch.einsum('...i,...i->...', [x, n.double()]), torch.einsum('i,j->ij', x, y)",
        "torch.atan2(q, q * 2), torch.atan2(q, x)",
        "q.hardshrink(), F.threshold(x * 1, 0.5, 2, True), F.hardsigmoid(x * 1, True)",
    ],
)
def test_less_usual_forms(line):
    assert_as_torch(line, tolerance=1e-7)  # PyTorch's slope of hardsigmoid is a float32


def test_the_callers_no_grad_is_not_the_bodys():
    op = credit.rowwise(lambda x: x.exp())
    with torch.no_grad():
        op(X)
        torch.testing.assert_close(credit.grad(op)(X, upstream=1.0), X.exp())


@pytest.mark.parametrize(
    "line",
    [
        "x.float().softmax(-1), x * 0.5, x / x.sum(), x * w.float(), x * n, x * m.float(), x**2",
        "h = x.float(); w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)",
        "F.layer_norm(x, (24,), w), F.gelu(x), x.float()[2:], torch.cat([x, y.float()]), x * np.sqrt(2)",
        "x.topk(2).values, x.view(4, 6).mean(-1), torch.where(m, x, 0.5), x * a.float(), x.half() * y",
    ],
)
def test_rows_come_out_in_pytorchs_dtype(line):
    assert_as_torch(line, 0.03, torch.bfloat16, has_gradient=False)


def test_an_op_in_the_body_keeps_its_rows_dtype():
    op = credit.rowwise(lambda x: (ops.softmax(x).log(), ops.rms_norm(x.float())))
    assert [each.dtype for each in op(X.bfloat16())] == [torch.bfloat16, torch.float32]


def test_pytorchs_functions_are_no_outside_values():
    traces = []

    def body(x, activation):
        traces.append(None)
        return activation(F.silu(x)) * torch.special.erf(x) * torch.arange(24) * torch.finfo(x.dtype).eps

    op = credit.rowwise(body)
    op(X, torch.tanh)
    count = len(traces)
    op(X, torch.tanh)
    assert len(traces) == count


def test_the_default_dtype_is_followed():
    op, n = credit.rowwise(lambda n: n.exp()), torch.arange(4)[None]
    assert op(n).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert op(n).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_it_compiles_as_a_whole_graph():
    op = credit.rowwise(lambda x: F.silu(x) / torch.std(x))
    step = torch.compile(lambda x: op(x) + 1, fullgraph=True, backend="eager")
    torch.testing.assert_close(step(X), F.silu(X) / X.std(-1, keepdim=True) + 1)


def test_a_maximum_along_a_dim_costs_no_more_than_numpys():
    def spelled(x):
        e = torch.exp(x - x.max(dim=-1, keepdim=True).values)
        return e / e.sum(dim=-1, keepdim=True)

    def plain(x):
        e = np.exp(x - x.max())
        return e / e.sum()

    def passes(op, **named):
        return op.explain(x, **named).as_dict()["passes"]

    x = torch.empty(4096, 4096, dtype=torch.bfloat16, device="meta")
    first, second = credit.rowwise(spelled), credit.rowwise(plain)
    assert passes(first) == passes(second)
    assert passes(credit.grad(first), upstream=x) == passes(credit.grad(second), upstream=x)


@pytest.mark.parametrize(
    "body", [lambda x: x.topk(50)[0][..., -1, None], lambda x: x.sort(0, True).values[49]]
)
def test_one_of_the_largest_is_a_selection(body):
    assert not credit.rowwise(body).explain(torch.empty(64, 50257, device="meta")).as_dict()["tables"]


def test_meta_tensors_are_explained_as_real_ones():
    real, meta = (torch.empty(64, 1026, device=device)[:, 1:-1] for device in ("cpu", "meta"))
    weights = torch.ones(1024), torch.nn.Parameter(torch.ones(1024, device="meta"))
    of_real, of_meta = (
        ops.rms_norm.explain(*each).as_dict() for each in zip((real, meta), weights, strict=True)
    )
    assert of_meta == of_real | {"runs": None}
    assert ops.softmax.schedule(real) == ops.softmax.schedule(meta)
    assert "ex2.approx" in credit.rowwise(lambda x: x.exp()).ptx(meta)
    labels = torch.empty(64, dtype=torch.int64, device="meta")
    assert ops.cross_entropy.schedule(meta, labels) == ops.cross_entropy.schedule(
        real, torch.zeros(64).long()
    )


def test_methods_need_no_pytorch():
    program = (
        "import sys, numpy as np, credit_numba as credit\n"
        "result = credit.rowwise(lambda x: x.float().var().sqrt().to(x.dtype))(np.array([[1, 2, 3.0]]))\n"
        "assert result == 1 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-W", "ignore", "-c", program], check=True)
