"""Other libraries' arrays, streams and graphs."""

import concurrent.futures
import gc

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba import ops
from credit_numba.gpu.device import Device
from credit_numba.ops.references import reference, sample_arguments
from credit_numba.testing import assert_close
from tests.support.compare import BFLOAT16
from tests.support.lenders import Lender

pytestmark = pytest.mark.gpu
ARGUMENTS = sample_arguments("layer_norm_backward", (3, 20001), np.float32)
(EXPECTED,) = reference("layer_norm_backward", *ARGUMENTS)
BUSY_CYCLES = 10**9  # about half a second


@credit.jit
def add_one(x):
    x[cuda.grid(1)] += 1


centre = credit.rowwise(lambda x: x - x.min())


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["torch", "torch on the host", "cupy", "numba"])
def library(request):
    """A function to the library's arrays, and one back."""
    if request.param == "numba":
        return cuda.to_device, lambda array: array.copy_to_host()
    if request.param == "cupy":
        cupy = pytest.importorskip("cupy")
        return cupy.asarray, cupy.asnumpy
    torch = pytest.importorskip("torch")
    device = "cuda" if request.param == "torch" else "cpu"
    return lambda array: torch.tensor(array, device=device), lambda tensor: tensor.cpu().numpy()


def test_the_same_kind_comes_out(library):
    to, back = library
    arrays = [to(array) for array in ARGUMENTS]
    result = ops.layer_norm_backward(*arrays)
    assert type(result) is type(arrays[0])
    assert_close(back(result), EXPECTED)
    q, scale = ops.quantize_rows(to(np.array([1, -127], np.float32)))
    assert (back(q).tolist(), back(scale).tolist()) == ([1, -127], 1)
    assert ops.quantize_rows(to(np.empty((0, 4), np.float32)))[0].shape == (0, 4)


def test_kernels_write_through_strided_views(library):
    to, back = library
    array = to(np.zeros((4, 3), np.float32))
    add_one[1, 4](array[:, 1])
    with credit.simulate():
        add_one[1, 4](array[:, 2])
    assert back(array).tolist() == [[0, 1, 1]] * 4


def test_host_arrays_beside_device_arrays(torch):
    x, dy, gamma = ARGUMENTS
    result = ops.layer_norm_backward(x, torch.from_numpy(dy).cuda(), gamma)
    assert result.is_cuda
    assert_close(result.cpu().numpy(), EXPECTED)


def test_bfloat16_tensors_that_require_grad(torch):
    tensors = [
        torch.tensor(array, dtype=torch.bfloat16, device="cuda", requires_grad=True) for array in ARGUMENTS
    ]
    result = ops.layer_norm_backward(*tensors)
    assert result.dtype == torch.bfloat16
    expected = reference("layer_norm_backward", *(array.astype(BFLOAT16) for array in ARGUMENTS))
    assert_close(result.float().detach().cpu().numpy().astype(BFLOAT16), expected[0])


def test_calls_queue_on_torchs_current_stream_without_waiting(torch):
    x = torch.zeros((2, 64), device="cuda")
    centre(x), add_one[1, 32](x[0])  # compile first
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        centre(x)  # the allocator's first block for a stream may wait
        torch.cuda._sleep(BUSY_CYCLES)
        x[0, :32] = 5
        add_one[1, 32](x[0])
        result = centre(x)
        assert not side.query()
        assert result.sum().item() == 6 * 32


def test_calls_queue_on_cupys_current_stream(torch):
    cupy = pytest.importorskip("cupy")
    x = cupy.zeros((2, 64), cupy.float32)
    centre(x), x[0].fill(1), x.sum()
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as side:
        with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
            torch.cuda._sleep(BUSY_CYCLES)
        x[0, :32].fill(5)
        assert centre(x).sum().item() == 4 * 32


@pytest.mark.parametrize("explicit", [False, True])
def test_numba_streams(torch, explicit):
    stream = cuda.stream()
    x = cuda.to_device(np.zeros(32, np.float32), stream=0 if explicit else stream)
    add_one[1, 32](x)
    cuda.synchronize()
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.__cuda_stream__()[1])):
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()  # only a launch on this very stream is captured
        add_one[1, 32, stream if explicit else 0](x)
        graph.capture_end()
    graph.replay(), graph.replay()
    cuda.synchronize()
    np.testing.assert_array_equal(x.copy_to_host(), 3)


def test_arrays_of_two_libraries_on_two_streams(torch):
    cupy = pytest.importorskip("cupy")
    add = credit.rowwise(lambda x, y: x + y)
    x, y = cupy.ones(64, cupy.float32), torch.zeros(64, device="cuda")
    add(x, y)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        y.fill_(2)
        result = add(x, y)
        y.fill_(7)
    assert set(result.get()) == {3}


def test_a_graph_of_dependent_calls_follows_its_input(torch):
    """Each kernel starts early, so this also shows that it waits for the one before."""
    step = credit.rowwise(lambda x: x + (x.max() - x.min()))
    x = torch.zeros((64, 32768), device="cuda")
    step(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = x
        for _ in range(20):
            result = step(result)
    for spread in range(1, 30):
        x[:, -1] = spread
        graph.replay()
        assert torch.equal(result, x + 20 * spread)


@pytest.mark.parametrize("garbage", ["arrays", "graph"])
def test_what_is_collected_during_a_first_call_ends_no_capture(torch, monkeypatch, garbage):
    x, bind = torch.zeros((4, 64), device="cuda"), Device.bind
    if garbage == "arrays":
        old = [cuda.device_array(8) for _ in range(30)]  # Numba frees every tenth or so
    else:
        with torch.cuda.graph((old := [torch.cuda.CUDAGraph()])[0]):
            x.add_(1)
    gc.collect()
    monkeypatch.setattr(Device, "bind", lambda *given: old.clear() or bind(*given))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = credit.rowwise(lambda x: x + x.sum())(x)
    x.fill_(2)
    graph.replay()
    assert not old and torch.equal(y, 65 * x)


def test_a_thread_that_has_never_used_cuda(torch):
    x = torch.arange(3.0, 9.0, device="cuda")
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(centre, x).result().tolist() == [0, 1, 2, 3, 4, 5]


def test_a_grid_wide_barrier_gets_a_cooperative_launch():
    @credit.jit
    def rotate(x, out):
        x[cuda.grid(1)] = cuda.grid(1)
        cuda.cg.this_grid().sync()
        out[cuda.grid(1)] = x[(cuda.grid(1) + 32) % 128]

    out = np.zeros(128)
    rotate[4, 32](np.zeros(128), out)
    np.testing.assert_array_equal(out, np.roll(np.arange(128), -32))


def test_mapped_arrays_are_used_in_place():
    x = cuda.mapped_array(32, np.float32)
    x[:] = np.arange(32)
    add_one[1, 32](x)
    result = centre(x)
    assert cuda.is_cuda_array(result)
    np.testing.assert_array_equal(result.copy_to_host(), np.arange(32))
    np.testing.assert_array_equal(np.asarray(x), 1 + np.arange(32))


def test_dlpack_follows_the_lenders_stream_and_ends_before_it_returns(torch):
    x = torch.zeros((2, 64), dtype=torch.bfloat16, device="cuda")
    y = torch.empty_like(x)
    centre(Lender(x), out=Lender(y)), x[0, :32].fill_(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        x[0, :32].fill_(5)
        centre(Lender(x), out=Lender(y))
        assert side.query()
    assert y.float().sum().item() == 5 * 32


def test_cupy_through_dlpack_alone():
    x = pytest.importorskip("cupy").arange(12, dtype=np.float32).reshape(3, 4)
    assert centre(Lender(x[:, 1:])).copy_to_host().tolist() == [[0, 1, 2]] * 3


def test_cupy_layouts_and_integers():
    cupy = pytest.importorskip("cupy")
    x = cupy.arange(12, dtype=np.float32).reshape(3, 4)
    for form in (cupy.asfortranarray(x), x[::-1], x.astype(np.int32), cupy.broadcast_to(x[0], (3, 4))):
        assert centre(form).tolist() == [[0, 1, 2, 3]] * 3


def test_a_cupy_graph_takes_calls_with_no_scratch():
    cupy = pytest.importorskip("cupy")
    x, y = cupy.ones((4, 64), np.float32), cupy.empty((4, 64), np.float32)
    centre(x, out=y), ops.kl_div(x, x, reduction="mean")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as side:
        side.begin_capture()
        try:
            centre(x, out=y)
            with pytest.raises(credit.CreditError, match="scratch memory"):
                ops.kl_div(x, x, reduction="mean")
        finally:
            graph = side.end_capture()
        x[:, 0] = 0
        graph.launch(side)
        assert y.sum().item() == 4 * 63
