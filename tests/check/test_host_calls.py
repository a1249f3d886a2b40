"""Numba's host calls on the simulated device. Each program makes its own assertions."""

import pytest

CLEAN = {
    "a device array is no host array": """
        host = np.zeros(4)
        increment[1, 4](device := cuda.to_device(host))
        assert not isinstance(device, np.ndarray) and not host.any() and device[2] == 1
        with pytest.raises(TypeError):
            device + 1
        with pytest.raises(ValueError, match="non-contiguous"):
            cuda.to_device(np.zeros((4, 4))[:, ::2])
        assert np.isnan(cuda.device_array(3).copy_to_host()).all()
        assert np.isnan(cuda.pinned_array(3)).all()
    """,
    "views and assignment": """
        device = cuda.device_array((4, 3), np.int32)
        device[:, 1] = np.arange(4)
        increment[1, 4](device[:, 1])
        device[:, 0] = device[:, 2] = 7
        assert device.copy_to_host().tolist() == [[7, n, 7] for n in (1, 2, 3, 4)]
        assert device.ravel()[4] == 2
        increment[1, 3](cuda.as_cuda_array(device)[0])
        assert device[0, 0] == 8
        assert cuda.to_device(np.zeros(0)).copy_to_host().size == 0
    """,
    "host arguments": """
        @cuda.jit
        def fill(kept, out, pair, record):
            kept[0] = out[0] = pair[0][0] = record.a = pair[1]

        kept, out, third, records = np.zeros(1), np.zeros(1), np.zeros(1), np.zeros(1, [("a", "f8")])
        fill[1, 1](cuda.In(kept), cuda.Out(out), (third, 5), records[0])
        assert (kept[0], out[0], third[0], records["a"][0]) == (0, 5, 5, 5)
    """,
    "a pickled launch": """
        import pickle

        pickle.loads(pickle.dumps(increment[1, 4]))(host := np.zeros(4))
        assert host.all()
    """,
    "a signature": """
        @cuda.jit("void(float64[:], int32)")
        def store(out, value):
            out[0] = value

        store[1, 1](out := np.zeros(1), 2.75)
        assert out[0] == 2
    """,
    "ufuncs": """
        from numba import guvectorize, vectorize

        @vectorize(["float32(float32, float32)"], target="cuda")
        def add(a, b):
            return a + b

        @guvectorize(["void(float32[:], float32[:])"], "(n)->()", target="cuda")
        def last(row, out):
            out[0] = row[-1]

        x = np.arange(6, dtype=np.float32)
        assert (add(x, x) == 2 * x).all() and last(x.reshape(2, 3)).tolist() == [2, 5]
    """,
    "queries": """
        assert cuda.is_available() and cuda.detect() and len(cuda.gpus) == 1
        assert cuda.select_device(0).compute_capability == (9, 0)
        free = cuda.current_context().get_memory_info().free
        with cuda.gpus[0], cuda.defer_cleanup():
            increment[1, 4](device := cuda.to_device(np.zeros(4)))
        assert cuda.current_context().get_memory_info().free <= free - 32
        cuda.close()
        increment[1, 4](np.zeros(4))
    """,
    "a copy to pinned memory lands at the wait": """
        host, stream = cuda.pinned_array(4), cuda.stream()
        host[:] = 0
        for _ in range(2):
            increment[1, 4, stream](host)
        assert not host.any()
        stream.synchronize()
        assert (host == 2).all()
    """,
    "pinning and mapping": """
        host, stream, seen = np.zeros(4), cuda.stream(), []
        with cuda.pinned(host), stream.auto_synchronize():
            increment[1, 4, stream](host)
            stream.add_callback(lambda *_: seen.append(host[0]))
        with cuda.mapped(host) as mapped:
            increment[1, 4](mapped)
        assert seen == [1] and (host == 2).all()
    """,
    "callbacks see their own turn's values, and may wake the host": """
        import asyncio
        import threading

        x, host, stream, seen = cuda.to_device(np.zeros(4)), cuda.pinned_array(4), cuda.stream(), []
        for _ in range(3):
            increment[1, 4, stream](x)
            x.copy_to_host(host, stream)
            stream.add_callback(lambda *_: seen.append(host[0]))
        with (lock := threading.Lock()):
            stream.add_callback(lambda *_: lock.acquire(timeout=5) and seen.append("last"))

        async def wait():
            await stream.async_done()

        asyncio.run(wait())
        increment[1, 4, other := cuda.stream()](x)
        assert seen == [1, 2, 3, "last"]
        with pytest.warns(UserWarning, match="Exception in stream callback: division"):
            other.add_callback(lambda *_: 1 / 0)
            other.synchronize()
    """,
    "an assignment writes the elements that its source has": """
        partly, whole = cuda.device_array((2, 4)), cuda.device_array((2, 4))
        partly[0, :2] = 1
        whole[:, :2] = partly[0, :2]
        whole[0, 4:] = partly[0, 4:]
        increment[1, 2](whole[1])
        assert whole[1, 1] == 2
    """,
    "streams that share nothing unordered": """
        @cuda.jit
        def count(x, total):
            cuda.atomic.add(total, 0, x[0])

        x, total = cuda.to_device(np.ones(8)), cuda.to_device(np.zeros(1))
        streams = [cuda.stream(), cuda.stream()]
        for half, stream in enumerate(streams):
            increment[1, 4, stream](x[half::2])
        increment[1, 8](x)
        for stream in streams:
            count[1, 1, stream](x, total)
        assert total[0] == 6
    """,
    "our own kernels and ops": """
        import threading
        import credit_numba as credit

        @credit.jit(cluster=2)
        def total(x):
            x[cuda.grid(1)] = credit.cluster.sum(x[cuda.grid(1)])

        x = cuda.to_device(np.ones(64, np.float32))
        (thread := threading.Thread(target=total[2, 32], args=[x])).start()
        thread.join()
        assert x[0] == 64
        assert np.allclose(credit.ops.softmax(x[:8]).copy_to_host(), 1 / 8)
    """,
}
FOUND = {
    "uninitialised device memory, x[2]": """
        partly, copy = cuda.device_array(3), cuda.to_device(np.zeros(3))
        partly[:2].copy_to_device(np.zeros(2))
        copy.copy_to_device(partly)
        increment[1, 3](copy)
    """,
    "uninitialised device memory, x[0]": "increment[1, 1](cuda.Out(np.zeros(1)))",
    "uninitialised device memory, x[1]": """
        partly, copy = cuda.device_array(2), cuda.to_device(np.zeros(2))
        partly[0] = 1
        copy[:] = partly
        increment[1, 2](copy)
    """,
    "nothing orders these two accesses": """
        increment[1, 4, first := cuda.stream()](x := cuda.to_device(np.zeros(4)))
        first.add_callback(lambda *_: None)
        increment[1, 4, cuda.stream()](x)
    """,
    "would misread a 1-d array of float64": """
        cuda.jit("void(float32[:])")(increment.py_func)[1, 1](np.zeros(1))
    """,
    "read by a copy on stream": """
        increment[1, 4, cuda.stream()](x := cuda.to_device(np.zeros(4)))
        x.copy_to_host(stream=cuda.stream())
    """,
    "data race between streams": """
        x, first, second, early = cuda.to_device(np.zeros(4)), cuda.stream(), cuda.stream(), cuda.event()
        early.record(first)
        increment[1, 4, first](x)
        early.wait(second)
        increment[1, 4, second](x)
    """,
    "the host changed memory that the device may still be using": """
        staging, stream = cuda.pinned_array(4), cuda.stream()
        for value in range(2):
            staging[:] = value
            increment[1, 4, stream](cuda.to_device(staging, stream))
        stream.synchronize()
    """,
    "never waits for this write": """
        increment[1, 4, stream := cuda.stream()](x := cuda.to_device(np.zeros(4)))
        x.copy_to_host(cuda.pinned_array(4), stream)
        cuda.stream().synchronize()
    """,
}


@pytest.mark.parametrize("name", CLEAN)
def test_clean(name, check):
    status, text = check(CLEAN[name])
    assert status == 0, text


@pytest.mark.parametrize("message", FOUND)
def test_found(message, check):
    status, text = check(FOUND[message])
    assert status == 1
    assert "NOT CLEAN: 1 finding" in text
    assert message in text


@pytest.mark.parametrize(("wait", "status"), [("while not done.query(): pass", 0), ("done.query()", 1)])
def test_a_query_orders_only_once_it_is_true(wait, status, check):
    source = f"""
        increment[1, 4, first := cuda.stream()](x := cuda.to_device(np.zeros(4)))
        (done := cuda.event()).record(first)
        {wait}
        increment[1, 4, cuda.stream()](x)
    """
    outcome = check(source, "--seeds", "2")
    assert (outcome.status, "data race between streams" in outcome.text) == (status, bool(status))


def test_a_refused_launch_shows_only_the_programs_lines(check):
    text = check("increment[1, 2048](np.zeros(2048))").text
    assert "use a smaller block" in text and "<string>" not in text


def test_pointers_records_and_the_types_of_extensions(check):
    outcome = check("""
        from numba.cuda import extending, types

        class Span:
            _numba_type_ = type("SpanType", (types.Type,), {})("Span")

            def prepare_args(self, ty, val, **_):
                is_span = isinstance(val, Span)
                return (types.UniTuple(types.int64, 2), (address + 4, 5)) if is_span else (ty, val)

        kind = type(Span._numba_type_)
        members = [("start", types.CPointer(types.int32)), ("value", types.int64)]
        model = extending.core_models.StructModel
        extending.register_model(kind)(lambda manager, of: model(manager, of, members))
        for name, _ in members:
            extending.make_attribute_wrapper(kind, name, name)
        record = np.zeros(1, [("total", "i4")])[0]
        signature = types.void(members[0][1], Span._numba_type_, cuda.to_device(record)._numba_type_)

        @cuda.jit(signature, extensions=[Span()])
        def fill(first, span, record):
            first[cuda.threadIdx.x] = 3
            record.total = span.start[1] = span.value

        x = cuda.to_device(np.zeros(3, np.int32))
        address = x.__cuda_array_interface__["data"][0]
        fill[1, 1](address, Span(), record)
        assert x.copy_to_host().tolist() == [3, 0, 5] and record["total"] == 5
        fill[1, 1](address + 12, Span(), record)
    """)
    assert "did not allocate" in outcome.text and "fill[1, 1](address + 12" in outcome.text
