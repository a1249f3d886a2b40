"""Losses, norms and samplers as PyTorch's users write them. `tests.support.as_torch` has their arguments."""

import types

import pytest

import credit_numba as credit
from tests.support.as_torch import F, arguments, assert_as_torch, torch

nn = torch.nn


def focal_loss(x, t):
    ce = F.cross_entropy(x, t, reduction="none")
    pt = torch.exp(-ce)
    return 0.25 * (1 - pt) ** 2 * ce


def grpo(x, y, t, a):
    logp = torch.gather(x.log_softmax(-1), dim=-1, index=t.unsqueeze(-1)).squeeze(-1)
    with torch.no_grad():
        ref = y.log_softmax(-1).gather(-1, t.unsqueeze(-1)).squeeze(-1)
    ratio = torch.exp(logp - logp.detach())
    kl = torch.exp(ref - logp) - (ref - logp) - 1
    return -torch.min(ratio * a, torch.clamp(ratio, 0.8, 1.2) * a) + 0.04 * kl


def top_p(x):
    sorted_logits, sorted_indices = torch.sort(x, descending=False)
    cumulative_probs = sorted_logits.softmax(dim=-1).cumsum(dim=-1)
    remove = cumulative_probs <= (1 - 0.9)
    remove[..., -1:] = 0
    return x.masked_fill(remove.scatter(-1, sorted_indices, remove), -float("inf")).softmax(-1)


def top_k(x, k):
    return x.masked_fill(x < torch.topk(x, k)[0][..., -1, None], -1e9)


def sparsemax(x):
    z, _ = torch.sort(x, dim=-1, descending=True)
    r = torch.arange(1, x.size(-1) + 1, device=x.device, dtype=x.dtype)
    cs = z.cumsum(-1) - 1
    support = (r * z > cs).sum(dim=-1, keepdim=True)
    return torch.clamp(x - cs.gather(-1, support - 1) / support.to(x.dtype), min=0)


def router(x, k):
    weights = F.softmax(x, dim=-1, dtype=torch.float)
    weights, experts = torch.topk(weights, k, dim=-1)
    weights /= weights.sum(dim=-1, keepdim=True)
    return weights.to(x.dtype), experts


def fake_quantise(x):
    scale = x.abs().amax(dim=-1, keepdim=True).clamp_(min=1e-5) / 127
    q = (x / scale).round().clamp(-128, 127)
    return x + (q * scale - x).detach(), q.to(torch.int8)


def distillation(x, y):
    s, tt = F.log_softmax(x / 2, dim=-1), F.log_softmax(y / 2, dim=-1)
    beta = torch.tensor(0.3, dtype=s.dtype)
    mix = torch.logsumexp(torch.stack([s + torch.log(1 - beta), tt + torch.log(beta)]), dim=0)
    return (
        beta * F.kl_div(mix, tt, reduction="none", log_target=True)
        + (1 - beta) * F.kl_div(mix, s, reduction="none", log_target=True)
    ).sum(-1)


def rotary(x, t):
    d = x.shape[-1]
    inv_freq = 1.0 / (10000 ** (torch.arange(0, d, 2, dtype=torch.int64).float() / d))
    emb = torch.cat((t * inv_freq, t * inv_freq), dim=-1)
    x1, x2 = x[..., : d // 2], x[..., d // 2 :]
    return x * emb.cos() + torch.cat((-x2, x1), dim=-1) * emb.sin()


def smoothed_labels(x, t):
    true_dist = torch.zeros_like(x)
    true_dist.fill_(0.1 / (x.size(-1) - 1))
    true_dist.scatter_(-1, t.data.unsqueeze(-1), 0.9)
    return torch.sum(-true_dist * x.log_softmax(dim=-1), dim=-1)


def masked_whiten(x, m):
    mean = (x * m).sum() / m.sum()
    var = ((x - mean) ** 2 * m).sum() / (m.sum() - 1).clamp(min=1)
    return (x - mean) * torch.rsqrt(var + 1e-8)


def head_norm(x, w):
    h = x.view(*x.shape[:-1], -1, 6)
    h = h / h.norm(2, dim=-1, keepdim=True)
    return h.flatten(-2) * (1.0 + w.float())


def arcface(x, t):
    theta = torch.acos(torch.tanh(x).clamp(-1 + 1e-7, 1 - 1e-7))
    one_hot = F.one_hot(t, num_classes=x.size(-1)).bool()
    return F.cross_entropy(30 * torch.where(one_hot, torch.cos(theta + 0.5), torch.cos(theta)), t)


def list_mle(x, y):
    _, idx = y.sort(descending=True, dim=-1)
    s = x.gather(-1, idx)
    return (torch.logcumsumexp(s.flip(dims=[-1]), dim=-1).flip(dims=[-1]) - s).sum(dim=-1)


def z_loss(x, t):
    loss_fct = nn.CrossEntropyLoss(reduction="none")
    return loss_fct(x.view(-1, x.size(-1)), t.view(-1)).view(t.shape) + 1e-4 * torch.logsumexp(x, dim=-1) ** 2


def additive_mask(x, t):
    mask = torch.arange(x.size(-1), device=x.device) <= t.unsqueeze(-1)
    s = x + (1.0 - mask.to(x.dtype)) * torch.finfo(x.dtype).min
    return torch.softmax(s.float(), dim=-1).type_as(x)


def straight_through(x):
    y_soft = x.softmax(-1)
    index = y_soft.max(-1, keepdim=True)[1]
    y_hard = torch.zeros_like(x, memory_format=torch.legacy_contiguous_format).scatter_(-1, index, 1.0)
    return y_hard - y_soft.detach() + y_soft


def dpo(x, y, t, a):
    chosen, rejected = (
        torch.gather(each.log_softmax(-1), -1, t.unsqueeze(-1)).squeeze(-1) for each in (x, y)
    )
    return -F.logsigmoid(0.1 * (chosen - rejected - a.detach()))


@pytest.mark.parametrize(
    "body",
    [
        focal_loss,
        grpo,
        top_p,
        top_k,
        sparsemax,
        router,
        fake_quantise,
        distillation,
        rotary,
        smoothed_labels,
        masked_whiten,
        head_norm,
        arcface,
        list_mle,
        z_loss,
        additive_mask,
        straight_through,
        dpo,
    ],
)
def test_values_and_gradients(body):
    assert_as_torch(body, 1e-4, torch.float32)


def test_the_code_of_transformers_as_it_stands():
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    x, weight = (arguments(torch.bfloat16)[name] for name in "xw")

    def norm(x, weight):
        return llama.LlamaRMSNorm.forward(types.SimpleNamespace(weight=weight, variance_epsilon=1e-6), x)

    for body, given in ((norm, [x, weight]), (llama.rotate_half, [x])):
        torch.testing.assert_close(credit.rowwise(body)(*given), body(*given), rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("body", [grpo, sparsemax, straight_through])
def test_on_the_gpu(body):
    assert_as_torch(body, 1e-4, torch.float32, device="cuda")
