"""Tensors on the host that pose as those of the fake driver's first GPU."""

import pytest

from credit_numba.dispatch import libraries
from credit_numba.dispatch.launch_cache import array_keys


@pytest.fixture
def launches(fake, monkeypatch):
    torch = pytest.importorskip("torch")
    guards, describe = torch._C._dynamo.guards, libraries.Torch.describe

    def key_and_address(tensor):
        return (tensor.shape, tensor.stride(), tensor.dtype), tensor.data_ptr()

    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0, raising=False)
    monkeypatch.setattr(guards, "_empty_strided_cuda", guards._empty_strided_cpu)
    monkeypatch.setattr(libraries.Torch, "describe", lambda *given: describe(*given)._replace(device=0))
    kind = array_keys._torch_kind()._replace(key_and_address=key_and_address, current_device=None)
    monkeypatch.setitem(array_keys._kinds, "torch", kind)
    with fake.on(0):
        yield fake.launches
