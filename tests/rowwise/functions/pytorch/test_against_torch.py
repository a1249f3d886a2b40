"""Each of PyTorch's functions in a body, against PyTorch on each row, in float64."""

import pytest

import credit_numba as credit
from tests.support.as_torch import assert_as_torch, torch

POINTWISE = """
torch.exp(x), x.exp2(), x.expm1(), p.log(), p.log2(), p.log10(), p.log1p(), p.sqrt(), torch.rsqrt(p)
x.reciprocal()
x.sin(), x.cos(), x.tan(), x.sinh(), x.cosh(), torch.tanh(x), p.asin(), p.arccos(), x.atan(), x.asinh()
p.atanh()
x.erf(), x.erfc(), p.erfinv(), x.sigmoid(), torch.special.expit(x), p.lgamma(), p.logit(), p.logit(0.01)
x.sinc()
torch.special.ndtr(x), torch.special.log_ndtr(x), torch.special.entr(p), torch.xlogy(x, p)
torch.special.erfcx(x)
q.abs(), q.neg(), q.sign(), q.square(), q.floor(), q.ceil(), q.trunc(), q.round(), q.frac()
torch.round(x, decimals=1)
x.add(y, alpha=2), torch.sub(x, y, alpha=0.5), x.mul(y), x.div(y), x.pow(2), p.pow(y), torch.pow(2, x), 2**x
p**-0.5
x.atan2(y), x.hypot(y), torch.logaddexp(x, y), x.lerp(y, 0.3), torch.lerp(x, y, p * 9)
x.addcmul(y, p, value=2)
x.addcdiv(y, p, value=eps), torch.copysign(x, y), x.remainder(0.3), x.fmod(0.3), torch.ldexp(x, q)
x.eq(y), x.ne(y), x.lt(0), x.le(y), torch.gt(x, y), x.ge(y), m.logical_not(), m.logical_and(x > 0)
torch.equal(x, y)
bad.isnan(), bad.isinf(), torch.isfinite(bad), bad.nan_to_num(1, 2, 3), torch.isclose(x, y, atol=1)
torch.isin(n, ids)
torch.maximum(q, q.flip(0)), torch.min(q, q.flip(-1)), q.max(q.roll(1)), q.minimum(x)
x.clamp(-0.3, 0.4), x.clamp(min=0), torch.clip(x, max=eps), x.clamp(y, y + 1), x.clamp_min(0.1)
x.clamp_max(a)
torch.where(m, x, y), torch.where(x > 0, x, 0.0), x.where(m, y), torch.where(m, n, x), torch.where(m, 1, 0)
x.masked_fill(m, -1e9), x.masked_fill(~m, float("-inf")).softmax(-1), n.masked_fill(m, 2)
m.masked_fill(x > 0, False)
x * x.detach(), x.data * y.exp(), x * x.sum().item(), x.clone(), x.contiguous(), x.to(x.device)
n.div(4, rounding_mode="floor"), n.div(-4, rounding_mode="trunc"), n // 4, n % -4
x.div(0.3, rounding_mode="trunc")
n.abs() * x, n.int() + t, n.int() * 2, m.long().sum(), m.sum(dim=-1), n.to(torch.int8) + n.short()
(x * 3).long()
x.type_as(n), n.type_as(x), n.to(x), x.bool(), m.to(dtype=x.dtype), x.type(torch.int32), n.double() / 7
np.sqrt(2 / np.pi) * x.exp(), math.sqrt(x.size(-1)) * x, x * torch.finfo(x.dtype).eps
z = x * 1; v = z[2:]; z.mul_(2).add_(y).clamp_(min=-0.7); v.sub_(1); z.masked_fill_(m, 0)[:3].zero_(); z, v
z = x.clone(); z[:4].copy_(y[4:8]); z[5].fill_(2); s = z.sum(); u = s; s += 1; z /= 2; z, u
z = x + 1; z.data.clamp_(-1, 1); d = z.detach(); z += y; z[::2].contiguous().zero_(); z, d
z = x * 1; v = z[t]; z.mul_(2); z[k].sub_(1); z[y.argmax()].zero_(); z.view(4, 6)[t % 4, k].add_(y[0]); z, v
z = x * 1; (+z).add_(1); z.positive().mul_(2); z.view(4, 6).diagonal(1).fill_(3); z, z.view(2, 3, 4).mT
v = x.exp().view(2, 3, 4); v[0, :, [1, 2]], v[t % 2, ..., ids[:2] % 4], v[None, 1, :, n[:5] % 4], v[:, 1, [0]]
z = x.clone().view(2, 3, 4); z[0, :, [1, 2]] = y[:6].view(3, 2); z[t % 2, :, [3]] += 1; z
x.exp()[:k], x[k:].softmax(-1), x[:k].float()
torch.where(condition=m, input=x, other=y), torch.exp(input=x), F.leaky_relu(x, 0.1, False)
z = x * 1; F.relu(z, inplace=True); v = y * 1; torch.sigmoid_(v); z, v
"""
REDUCTIONS = """
x.sum(dim=-1), x.mean(-1, keepdim=True) * x, torch.sum(x), x.prod(0), x.sum(-1, True), x.mean(dim=[-1])
bad.nansum()
x.var(dim=-1), x.std(-1, keepdim=True), torch.var(x), x.var(unbiased=False), torch.std(x, correction=2)
x.std(False)
x.var(-1), x.std(), x.var(-1, False), torch.var_mean(x), torch.std_mean(x.view(4, -1), 0, correction=0)
q.max(dim=-1), q.min(0), q.view(4, 6).max(0), torch.min(q.view(2, 3, 4), dim=1, keepdim=True)
q.max(), torch.min(q), q.amax(-1), q.view(4, 6).amin((0, 1)), q.argmax(dim=-1), q.argmin(), q.data.aminmax()
v, i = x.max(-1); v, i
x.max(-1)[0], x.min(-1)[1]
x.topk(20).values[-1], x.topk(20)[0][2:5], q.sort(stable=True, descending=True).values[t]
x.max(-1).values + x.min(-1).indices
x.sort().values
q[m].max(dim=0), x[m].mean(), x[m].std(), x[m].numel(), x.masked_select(m).sum(), x[m].softmax(0).max()
x[m].median()
x.median(), x.median(-1), x.view(4, 6).median(dim=1), q.median(), n.median()
x.median(0, keepdim=True).values * x
x.kthvalue(k), x.view(4, 6).kthvalue(2, 0, True), x.quantile(0.3)
x.quantile(0.3, dim=-1, interpolation="lower")
q.sort(stable=True), torch.sort(q, descending=True, stable=True)
q.view(2, 12).sort(dim=0, descending=True, stable=True)
x.topk(k), torch.topk(x, 20, largest=False), x.view(3, 8).topk(2, dim=-1)
n.argsort(descending=True, stable=True)
x.cumsum(dim=-1), torch.cumprod(x, 0), q.cummax(-1), q.view(4, 6).cummin(0), x.logcumsumexp(-1), m.cumsum(-1)
x.diff()
x.logsumexp(-1), torch.logsumexp(x.view(4, 6), 0, keepdim=True), m.any(dim=-1), m.all()
torch.count_nonzero(q)
x.norm(), x.norm(p=1, dim=-1), torch.norm(x, 3), torch.linalg.norm(x), torch.linalg.vector_norm(x, math.inf)
x.dist(y)
x.dot(y), x @ w, torch.outer(x, y), x.view(4, 6).mm(y.view(6, 4)), torch.einsum("...d,...d->...", x, y)
torch.bincount(ids, minlength=24), torch.searchsorted(p.cumsum(0), x)
torch.bucketize(x, w.sort()[0], right=True)
x.histc(5, -1, 1).detach(), torch.trapezoid(x), torch.linalg.vecdot(x, y)
"""
SHAPES = """
x.view(4, -1), x.reshape((2, 3, 4)).transpose(0, 1), x.view(4, 6).transpose(0, 1), x.view(4, 6).t()
x.view(2, 12).T
x.view(2, 3, 4).permute(2, 0, 1).flatten(1), x.unflatten(-1, (2, -1)).movedim(0, 1), x.view_as(y)
x.view(2, 12).flatten()
x.unsqueeze(0), x.unsqueeze(-1).squeeze(-1), x.squeeze(0), x.view(1, 24, 1).squeeze(), a.unsqueeze(-1) * x
a.view(-1, 1) * x
x.chunk(2, dim=-1), x.chunk(5), x.split(10), torch.split(x, [4, 20], -1), x.tensor_split(5)
x.view(2, 12).unbind()
x.repeat(2), x.repeat(2, 1), x.repeat_interleave(2, dim=-1), x.tile((2,)), x.expand(2, -1), a.expand_as(x)
x.narrow(0, -5, 3), x.view(4, 6).select(1, 2), x.unfold(-1, 4, 3), x.roll(2, -1), torch.flip(x, dims=[-1])
x * x.size(-1) + x.size()[0] + x.dim() + x.numel() + x.shape[-1], x.view(4, 6).tril(), x.view(4, 6).diagonal()
torch.cat([x, y], dim=-1), torch.cat((x, n)), torch.stack([x, y], -1), torch.stack([x.sum(), a])
torch.hstack([x, y])
F.pad(x, (1, 2)), F.pad(x, (2, -1), value=1.5), F.pad(x.view(4, 6), (1, 0, 0, 2))
F.pad(n, (1, 0), value=-100)
F.pad(x[None], (2, 3), "reflect"), F.pad(x[None], (2, 3), mode="replicate")
F.pad(x[None], (2, 3), "circular")
x.gather(-1, t.unsqueeze(-1)).squeeze(-1), torch.gather(x, dim=-1, index=t[..., None]), x.gather(0, ids)
x.gather(0, t)
x.view(4, 6).gather(1, ids.view(2, 10) % 6), x.index_select(0, ids), x.take(ids), x.take_along_dim(ids, -1)
x[t]
x.scatter(-1, t[None], 2.0), x.scatter(0, y.argsort(), y), x.scatter_add(0, ids, y[:20])
x.index_add(0, ids, y[:20])
torch.zeros_like(m).scatter_(-1, ids, True), x.index_fill(0, ids, -1), F.one_hot(t, 24) * x
F.one_hot(ids, num_classes=24)
x * torch.arange(24), x[torch.arange(1, 24, k)], x + torch.arange(0, 6, 0.25, device=x.device)
x * torch.ones(24)
z = torch.zeros(2, 24, dtype=x.dtype); z[1] = x; z
x.new_ones(3), x.new_full((2,), 0.1), torch.full_like(x, 0.1)
x * torch.linspace(0, 1, 24, dtype=x.dtype), x * torch.tensor(0.5), x[:2] * torch.tensor([1, 2])
torch.eye(24).double() @ x
x[0].exp() + x[..., -1], torch.ones_like(x, dtype=torch.bool), torch.as_tensor(eps) * x
torch.full((24,), 2) * n
"""
FUNCTIONAL = """
F.softmax(x, dim=-1), x.softmax(-1), F.log_softmax(x, -1), torch.log_softmax(x.view(4, 6), 0), F.softmin(x, 0)
F.relu(q), q.relu(), F.leaky_relu(q, 0.2), F.elu(q), F.selu(x), F.celu(q, 0.5), F.relu6(q * 6), F.hardtanh(q)
F.silu(x), F.gelu(x), F.gelu(x, approximate="tanh"), F.mish(x), F.softplus(x * 20), F.softplus(q, 2, 1)
F.logsigmoid(q)
F.softsign(x), F.tanhshrink(x), F.hardshrink(q), F.softshrink(q), F.threshold(q, 0.5, 2), F.glu(x)
F.hardswish(x * 3)
F.sigmoid(x), F.tanh(x), F.dropout(x, 0.1, training=False), F.linear(x[:6], y.view(4, 6), w[:4])
F.normalize(x, dim=-1), F.normalize(x, p=1, dim=0), F.normalize(x.view(4, 6))
F.cosine_similarity(x, y, dim=-1)
F.layer_norm(x, x.shape[-1:], w, y, eps), F.layer_norm(x.view(4, 6), [6]), F.rms_norm(x, (24,), w)
F.pairwise_distance(x, y)
F.group_norm(x.view(1, 6, 4), 2, w[:6], y[:6])
F.cross_entropy(x, t), F.cross_entropy(x, t, w.detach(), reduction="none", label_smoothing=0.1)
F.cross_entropy(x, p, w)
F.cross_entropy(x, t, ignore_index=0, reduction="sum"), F.cross_entropy(x[None], t[None]), F.nll_loss(x, t)
F.cross_entropy(x.view(4, 6), ids[:4] % 6, w[:6].data, ignore_index=1, label_smoothing=eps)
F.cross_entropy(x, p, label_smoothing=0.1)
F.cross_entropy(x.view(2, 3, 4), ids[:8].view(2, 4) % 3, w[:3].data, reduction="none")
F.cross_entropy(x.view(-1, 24), t.view(-1))
F.kl_div(x, p, reduction="sum"), F.kl_div(x, y, reduction="none", log_target=True)
F.kl_div(x[None], p[None], reduction="batchmean")
F.mse_loss(x, y), F.l1_loss(x, y, reduction="none"), F.huber_loss(x, y, delta=0.5)
F.smooth_l1_loss(x, y, beta=eps)
F.binary_cross_entropy(x.sigmoid(), p)
F.binary_cross_entropy_with_logits(x, p, w.detach(), pos_weight=y.detach())
F.soft_margin_loss(x, y.sign().detach()), F.margin_ranking_loss(x, y, q, 0.1)
F.triplet_margin_loss(x, y, p, swap=True)
nn.Softmax(dim=-1)(x), nn.GELU()(x), nn.SiLU()(x), nn.CrossEntropyLoss(reduction="none")(x, t)
nn.MSELoss()(x, y)
"""
# Their gradients are NaN, or are left open.
VALUES_ONLY = """
bad.max(dim=-1), bad.min(-1), bad.sort(descending=True), bad.topk(3), bad.topk(3, largest=False)
bad.cummax(0)
bad.median(), bad.median(0), bad.nanmedian(), bad.nanmean(), bad.logsumexp(0), bad.softmax(0)
bad.log_softmax(0)
bad.sign(), bad.abs(), bad.frac(), bad.sigmoid(), F.silu(bad), bad.argmax(dim=0), bad.amin(0), bad.norm()
F.relu(bad), bad.clamp(-1, 1), F.hardtanh(bad), F.softplus(bad), F.logsigmoid(bad), F.elu(bad)
F.hardsigmoid(bad)
F.cross_entropy(x, t, ignore_index=0), F.binary_cross_entropy(m.double(), p), x[:1].var(dim=0)
"""
IN_FLOAT32 = """
m.sum(dtype=torch.int32)
n / 7, n.exp(), n * 0.5, torch.where(m, 1.0, 0.0), m.float().mean(), n.true_divide(t + 1), x * n, x * m
x * (t + 1)
x.double().sum() * x, x.to(torch.float16), x.softmax(-1, dtype=torch.float64), x.sum(dtype=torch.float64)
x.half() * y
"""


def lines(*texts):
    return [line for text in texts for line in text.strip().splitlines()]


@pytest.mark.parametrize("line", lines(POINTWISE, REDUCTIONS, SHAPES, FUNCTIONAL))
def test_values_and_gradients(line):
    assert_as_torch(line)


@pytest.mark.parametrize("line", lines(VALUES_ONLY))
def test_awkward_values(line):
    assert_as_torch(line, has_gradient=False)


@pytest.mark.parametrize("line", lines(IN_FLOAT32))
def test_promotion(line):
    assert_as_torch(line, 1e-5, torch.float32, has_gradient=False)


@pytest.mark.parametrize(
    "line",
    [
        "q.max(dim=-1).values * q, q.view(4, 6).min(0)",
        "x.topk(17), x.topk(18)[0][-1], F.cross_entropy(x, t, reduction='none')",
    ],
)
def test_as_kernels(line):
    with credit.simulate():
        assert_as_torch(line)
