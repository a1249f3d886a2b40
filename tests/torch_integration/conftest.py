import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """For what is only glue, so on the CPU it may take the NumPy route."""
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    pytest.importorskip("torch").manual_seed(0)


@pytest.fixture
def launches(monkeypatch):
    """The flag that skips the writes, of every op that runs, which is None for most."""
    from credit_numba.dispatch.launch_cache import shortcuts
    from credit_numba.kernel.buffer import Buffer
    from credit_numba.rowwise.runtime.op_impl import OpImpl
    from credit_numba.rowwise.runtime.write_condition import SKIP_WRITES

    monkeypatch.setattr(
        shortcuts, "call", lambda site, values, in_full, arguments, *rest: in_full(*arguments)
    )
    seen, run = [], OpImpl.run

    def watched(self, arguments, *rest):
        flag = arguments.get(SKIP_WRITES)
        seen.append(flag.owner[-1].clone() if isinstance(flag, Buffer) else flag)
        return run(self, arguments, *rest)

    monkeypatch.setattr(OpImpl, "run", watched)
    return seen
