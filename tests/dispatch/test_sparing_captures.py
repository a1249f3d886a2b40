"""Garbage that is collected while a call is prepared must not invalidate a graph's capture."""

import gc
import weakref

import pytest

import credit_numba as credit
from credit_numba.rowwise.runtime.op_impl import impl
from tests.dispatch.launch_cache.test_shortcuts import full_calls  # noqa: F401
from tests.support.fake_driver import fake  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize("way", ["call", "call that skips the launch cache", "layout for torch.compile"])
def test_garbage_that_is_collected_while_tracing_ends_no_capture(fake, full_calls, way):
    modes, old = [], fake.array((8,))
    weakref.finalize(old, lambda: modes.append(fake._thread.capture_mode.name))
    old.cycle, x = old, fake.array((8, 64))
    gc.collect()  # so that only a full collection finds it
    default, out = (fake.array((64,)), fake.array((8, 64))) if "skips" in way else (1.0, None)
    op = credit.rowwise(lambda x, scale=default: gc.collect() * 0 + scale * x)
    with fake.on(0):
        del old
        if "layout" in way:
            impl(op).layout(impl(op).bind((x,), {})[0])
        else:
            op(x, out=out)
    assert modes == ["CU_STREAM_CAPTURE_MODE_RELAXED"]
    assert fake._thread.capture_mode.name == "CU_STREAM_CAPTURE_MODE_GLOBAL"
