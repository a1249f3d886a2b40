"""Triton kernels that hold a whole row in registers, and so read it once."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def to_int8(quotient: tensor) -> tensor:
    # Adding 1.5 * 2**23 leaves a float32 no fraction bits, which rounds half to even.
    return ((quotient + 12582912.0) - 12582912.0).to(tl.int8)


@triton.jit
def _this_row(WIDTH: constexpr) -> tensor:
    return tl.program_id(0).to(tl.int64) * WIDTH + tl.arange(0, WIDTH)


@triton.jit
def layer_norm_backward(xs: tensor, dys: tensor, gammas: tensor, dxs: tensor, WIDTH: constexpr) -> None:
    at = _this_row(WIDTH)
    x = tl.load(xs + at)
    u = tl.load(dys + at) * tl.load(gammas + tl.arange(0, WIDTH), eviction_policy="evict_last")
    c = x - tl.sum(x) / WIDTH
    r = tl.rsqrt(tl.sum(c * c) / WIDTH + 1e-5)
    tl.store(dxs + at, r * (u - tl.sum(u) / WIDTH - c * (r * r * tl.sum(u * c) / WIDTH)))


@triton.jit
def weighted_variance_backward(xs: tensor, ws: tensor, dys: tensor, dxs: tensor, WIDTH: constexpr) -> None:
    at = _this_row(WIDTH)
    x, w, dy = tl.load(xs + at), tl.load(ws + at), tl.load(dys + at)
    q = 1 / (tl.sum(w) + 1e-5)
    c = x - q * tl.sum(w * x)
    r = tl.rsqrt(q * tl.sum(w * c * c) + 1e-5)
    tl.store(dxs + at, r * (dy - w * q * (tl.sum(dy) + c * (r * r * tl.sum(dy * c)))))


@triton.jit
def pearson_backward(
    xs: tensor, ys: tensor, grads: tensor, dxs: tensor, dys: tensor, WIDTH: constexpr
) -> None:
    at = _this_row(WIDTH)
    x, y, grad = tl.load(xs + at), tl.load(ys + at), tl.load(grads + tl.program_id(0))
    a, b = x - tl.sum(x) / WIDTH, y - tl.sum(y) / WIDTH
    s, t, k = tl.rsqrt(tl.sum(a * a) + 1e-6), tl.rsqrt(tl.sum(b * b) + 1e-6), tl.sum(a * b)
    tl.store(dxs + at, grad * s * t * (b - a * (k * s * s)))
    tl.store(dys + at, grad * s * t * (a - b * (k * t * t)))


@triton.jit
def softmax_logits_backward(logits: tensor, dys: tensor, dxs: tensor, WIDTH: constexpr) -> None:
    at = _this_row(WIDTH)
    x, dy = tl.load(logits + at), tl.load(dys + at)
    e = tl.exp(x - tl.max(x))
    inverse = 1 / tl.sum(e)
    tl.store(dxs + at, e * inverse * (dy - tl.sum(e * dy) * inverse))


@triton.jit
def lars_step(ws: tensor, gs: tensor, ms: tensor, new_ws: tensor, us: tensor, WIDTH: constexpr) -> None:
    at = _this_row(WIDTH)
    w = tl.load(ws + at)
    u = 0.9 * tl.load(ms + at) + tl.load(gs + at) + 0.01 * w
    tl.store(us + at, u)
    step = 1e-3 * 0.02 * tl.sqrt(tl.sum(w * w)) / (tl.sqrt(tl.sum(u * u)) + 1e-6)
    tl.store(new_ws + at, w - step * u)


@triton.jit
def quantize_rows(xs: tensor, qs: tensor, scales: tensor, WIDTH: constexpr) -> None:
    at = _this_row(WIDTH)
    x = tl.load(xs + at)
    peak = tl.max(tl.abs(x))
    tl.store(scales + tl.program_id(0), peak / 127)
    tl.store(qs + at, to_int8(x * tl.where(peak > 0, 127 / peak, 0.0)))
