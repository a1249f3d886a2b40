"""`torch.compile`, in both of the states that Dynamo can be in."""

import functools

import pytest

from credit_numba.dispatch.launch_cache import shortcuts


@pytest.fixture(params=["fresh", "given up"])
def compiled(request):
    """After one failure in a function, Dynamo runs it as it is from then on, but still traces its callees."""
    torch, frames = pytest.importorskip("torch"), pytest.importorskip("torch._dynamo.eval_frame")
    torch.compiler.reset()
    frames.reset_code(shortcuts.call.__code__)
    if request.param == "given up":
        frames.skip_code(shortcuts.call.__code__)
    yield functools.partial(torch.compile, backend="eager")
    frames.reset_code(shortcuts.call.__code__)
