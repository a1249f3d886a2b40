import pytest


@pytest.fixture
def run(backend):
    """Launch on each backend. With no GPU, this still shows that Numba compiles the kernel."""

    def launch(kernel, grid, block, *arguments, shared_bytes=0):
        if backend == "simulator":
            assert ".entry" in kernel.ptx(*arguments)
        kernel[grid, block, 0, shared_bytes](*arguments)

    return launch
