import pytest

pytest.importorskip("transformers")


@pytest.fixture(autouse=True)
def seeded_and_quiet():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, tiny models spend their time waiting for the others
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def fused(monkeypatch):
    """The calls of the fused head."""
    from credit_numba import ops

    calls, real = [], ops.linear_cross_entropy

    def watched(*given, **named):
        calls.append(given[0].shape)
        return real(*given, **named)

    monkeypatch.setattr(ops, "linear_cross_entropy", watched)
    return calls
