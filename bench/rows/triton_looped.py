"""Triton kernels for rows too long for registers, each in two passes: all the statistics, then the outputs.

The first pass asks L2 to keep what it reads. The second runs backwards, to meet the newest lines
first, and marks everything it touches for eviction. Moments are taken about the row's first
element, which avoids both a separate pass for the mean and the cancellation of raw moments.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from bench.rows.triton_resident import to_int8


@triton.jit
def _tile(BLOCK: constexpr) -> tensor:
    """A tile's columns, in rows of one 16-byte access, so that reducing axis 1 stays in a thread."""
    return tl.arange(0, BLOCK // 4)[:, None] * 4 + tl.arange(0, 4)[None, :]


@triton.jit
def _partials(BLOCK: constexpr) -> tensor:
    return tl.zeros([BLOCK // 4], tl.float32)


@triton.jit
def _load_and_keep(pointers: tensor) -> tensor:
    return tl.load(pointers, eviction_policy="evict_last")


@triton.jit
def _load_and_drop(pointers: tensor) -> tensor:
    return tl.load(pointers, eviction_policy="evict_first")


@triton.jit
def _store_and_drop(pointers: tensor, values: tensor) -> None:
    tl.store(pointers, values, eviction_policy="evict_first")


@triton.jit
def layer_norm_backward(
    xs: tensor, dys: tensor, gammas: tensor, dxs: tensor, WIDTH: constexpr, BLOCK: constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64) * WIDTH
    origin = tl.load(xs + row)
    sum_x, sum_xx, sum_u, sum_ux = _partials(BLOCK), _partials(BLOCK), _partials(BLOCK), _partials(BLOCK)
    for start in range(0, WIDTH, BLOCK):
        columns = start + _tile(BLOCK)
        x = _load_and_keep(xs + row + columns) - origin
        u = _load_and_keep(dys + row + columns) * _load_and_keep(gammas + columns)
        sum_x += tl.sum(x, 1)
        sum_xx += tl.sum(x * x, 1)
        sum_u += tl.sum(u, 1)
        sum_ux += tl.sum(u * x, 1)
    mean_x, mean_u = tl.sum(sum_x) / WIDTH, tl.sum(sum_u) / WIDTH
    r = tl.rsqrt(tl.sum(sum_xx) / WIDTH - mean_x * mean_x + 1e-5)
    slope = r * r * (tl.sum(sum_ux) / WIDTH - mean_u * mean_x)
    for done in range(0, WIDTH, BLOCK):
        columns = WIDTH - BLOCK - done + _tile(BLOCK)
        c = _load_and_drop(xs + row + columns) - origin - mean_x
        u = _load_and_drop(dys + row + columns) * _load_and_keep(gammas + columns)
        _store_and_drop(dxs + row + columns, r * (u - mean_u - c * slope))


@triton.jit
def weighted_variance_backward(
    xs: tensor, ws: tensor, dys: tensor, dxs: tensor, WIDTH: constexpr, BLOCK: constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64) * WIDTH
    origin = tl.load(xs + row)
    sum_w, sum_wx, sum_wxx = _partials(BLOCK), _partials(BLOCK), _partials(BLOCK)
    sum_dy, sum_dyx = _partials(BLOCK), _partials(BLOCK)
    for start in range(0, WIDTH, BLOCK):
        at = row + start + _tile(BLOCK)
        x, w, dy = _load_and_keep(xs + at) - origin, _load_and_keep(ws + at), _load_and_keep(dys + at)
        sum_w += tl.sum(w, 1)
        sum_wx += tl.sum(w * x, 1)
        sum_wxx += tl.sum(w * x * x, 1)
        sum_dy += tl.sum(dy, 1)
        sum_dyx += tl.sum(dy * x, 1)
    total_w, total_wx, total_dy = tl.sum(sum_w), tl.sum(sum_wx), tl.sum(sum_dy)
    q = 1 / (total_w + 1e-5)
    mean = q * (total_wx - 1e-5 * origin)
    r = tl.rsqrt(q * (tl.sum(sum_wxx) - mean * (2 * total_wx - mean * total_w)) + 1e-5)
    slope = r * r * (tl.sum(sum_dyx) - mean * total_dy)
    for done in range(0, WIDTH, BLOCK):
        at = row + (WIDTH - BLOCK - done) + _tile(BLOCK)
        c, w, dy = _load_and_drop(xs + at) - origin - mean, _load_and_drop(ws + at), _load_and_drop(dys + at)
        _store_and_drop(dxs + at, r * (dy - w * q * (total_dy + c * slope)))


@triton.jit
def pearson_backward(
    xs: tensor, ys: tensor, grads: tensor, dxs: tensor, dys: tensor, WIDTH: constexpr, BLOCK: constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64) * WIDTH
    origin_x, origin_y, grad = tl.load(xs + row), tl.load(ys + row), tl.load(grads + tl.program_id(0))
    sum_x, sum_y = _partials(BLOCK), _partials(BLOCK)
    sum_xx, sum_yy, sum_xy = _partials(BLOCK), _partials(BLOCK), _partials(BLOCK)
    for start in range(0, WIDTH, BLOCK):
        at = row + start + _tile(BLOCK)
        x, y = _load_and_keep(xs + at) - origin_x, _load_and_keep(ys + at) - origin_y
        sum_x += tl.sum(x, 1)
        sum_y += tl.sum(y, 1)
        sum_xx += tl.sum(x * x, 1)
        sum_yy += tl.sum(y * y, 1)
        sum_xy += tl.sum(x * y, 1)
    mean_x, mean_y = tl.sum(sum_x) / WIDTH, tl.sum(sum_y) / WIDTH
    s = tl.rsqrt(tl.sum(sum_xx) - WIDTH * mean_x * mean_x + 1e-6)
    t = tl.rsqrt(tl.sum(sum_yy) - WIDTH * mean_y * mean_y + 1e-6)
    k = tl.sum(sum_xy) - WIDTH * mean_x * mean_y
    for done in range(0, WIDTH, BLOCK):
        at = row + (WIDTH - BLOCK - done) + _tile(BLOCK)
        a, b = _load_and_drop(xs + at) - origin_x - mean_x, _load_and_drop(ys + at) - origin_y - mean_y
        _store_and_drop(dxs + at, grad * s * t * (b - a * (k * s * s)))
        _store_and_drop(dys + at, grad * s * t * (a - b * (k * t * t)))


@triton.jit
def softmax_logits_backward(
    logits: tensor, dys: tensor, dxs: tensor, WIDTH: constexpr, BLOCK: constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64) * WIDTH
    # The least finite float32: with -inf, masked logits would give inf - inf.
    peaks = tl.full([BLOCK // 4], -3.4028234e38, tl.float32)
    sum_e, sum_edy = _partials(BLOCK), _partials(BLOCK)
    for start in range(0, WIDTH, BLOCK):
        at = row + start + _tile(BLOCK)
        x, dy = _load_and_keep(logits + at), _load_and_keep(dys + at)
        new_peaks = tl.maximum(peaks, tl.max(x, 1))
        rescale, e = tl.exp(peaks - new_peaks), tl.exp(x - new_peaks[:, None])
        sum_e = sum_e * rescale + tl.sum(e, 1)
        sum_edy = sum_edy * rescale + tl.sum(e * dy, 1)
        peaks = new_peaks
    peak = tl.max(peaks)
    inverse = 1 / tl.sum(sum_e * tl.exp(peaks - peak))
    expected_dy = tl.sum(sum_edy * tl.exp(peaks - peak)) * inverse
    for done in range(0, WIDTH, BLOCK):
        at = row + (WIDTH - BLOCK - done) + _tile(BLOCK)
        x, dy = _load_and_drop(logits + at), _load_and_drop(dys + at)
        _store_and_drop(dxs + at, tl.exp(x - peak) * inverse * (dy - expected_dy))


@triton.jit
def lars_step(
    ws: tensor, gs: tensor, ms: tensor, new_ws: tensor, us: tensor, WIDTH: constexpr, BLOCK: constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64) * WIDTH
    sum_ww, sum_uu = _partials(BLOCK), _partials(BLOCK)
    for start in range(0, WIDTH, BLOCK):
        at = row + start + _tile(BLOCK)
        w = _load_and_keep(ws + at)
        u = 0.9 * _load_and_drop(ms + at) + _load_and_drop(gs + at) + 0.01 * w
        tl.store(us + at, u, eviction_policy="evict_last")
        sum_ww += tl.sum(w * w, 1)
        sum_uu += tl.sum(u * u, 1)
    step = 1e-3 * 0.02 * tl.sqrt(tl.sum(sum_ww)) / (tl.sqrt(tl.sum(sum_uu)) + 1e-6)
    # Reading u back is cheaper than reading g and m again, but another thread may have stored it.
    tl.debug_barrier()
    for done in range(0, WIDTH, BLOCK):
        at = row + (WIDTH - BLOCK - done) + _tile(BLOCK)
        _store_and_drop(new_ws + at, _load_and_drop(ws + at) - step * _load_and_drop(us + at))


@triton.jit
def quantize_rows(xs: tensor, qs: tensor, scales: tensor, WIDTH: constexpr, BLOCK: constexpr) -> None:
    row = tl.program_id(0).to(tl.int64) * WIDTH
    peaks = _partials(BLOCK)
    for start in range(0, WIDTH, BLOCK):
        peaks = tl.maximum(peaks, tl.max(tl.abs(_load_and_keep(xs + row + start + _tile(BLOCK))), 1))
    peak = tl.max(peaks)
    tl.store(scales + tl.program_id(0), peak / 127)
    inverse = tl.where(peak > 0, 127 / peak, 0.0)
    for done in range(0, WIDTH, BLOCK):
        at = row + (WIDTH - BLOCK - done) + _tile(BLOCK)
        _store_and_drop(qs + at, to_int8(_load_and_drop(xs + at) * inverse))
