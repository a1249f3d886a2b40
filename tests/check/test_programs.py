"""Programs as Numba's users write them are clean, and a bug planted in each is found at its line."""

from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
# The text to replace, its replacement, and what the report must say.
BUGS = {
    "matmul": (
        "cuda.syncthreads()  # before the tiles are reused",
        "pass",
        ["data race on tile_", "total += tile_a[ty, k] * tile_b[k, tx]"],
    ),
    "reduction": (
        "cuda.syncthreads()  # between levels",
        "pass",
        ["data race on tree[", "tree[t] += tree[t + step]"],
    ),
    "histogram": (
        "counts[:] = 0",
        "counts[1:] = 0",
        ["uninitialised device memory, counts[0]", "cuda.atomic.add(counts, i, local[i])"],
    ),
    "monte_carlo": (
        "y = xoroshiro128p_uniform_float32(states, thread)",
        "y = xoroshiro128p_uniform_float32(states, cuda.threadIdx.x)",
        ["data race on states[", "y = xoroshiro128p_uniform_float32(states, cuda.threadIdx.x)"],
    ),
    "stencil": (
        "(5, 5)](old, new)",
        "(5, 5)](old, old)",
        ["data race on ", "return 0.25 * (u[i - 1, j]", "step[(2, 2), (5, 5)](old, old)"],
    ),
    "streams": (
        "done.wait(last)",
        "pass",
        ["data race between streams", "cuda.atomic.add(total, 0, x[i])", "accumulate[3, 32, last]"],
    ),
    "transpose": (
        "cuda.synchronize()",
        "",
        ["never waits for this write to host memory", "out[left + ty, top + tx] = tile[tx, ty]"],
    ),
    "scan": ("0, 2 * 4]", "0, 4]", ["index 1 is out of bounds for totals", "totals[t // 32] = value"]),
    "nbody": (
        "bodies[i].v += dt",
        "bodies[j].v -= dt",
        ["data race on bodies[", "bodies[j].v -= dt", "kick[2, 8](on_device, 0.01)"],
    ),
    "saxpy": ("i < x.size", "i <= x.size", ["index 100 is out of bounds for y", "caught a finding"]),
}


@pytest.mark.parametrize("path", sorted(PROGRAMS.glob("*.py")), ids=lambda path: path.stem)
def test_a_program_is_clean_and_its_bug_is_found(path, check):
    source, (right, wrong, expected) = path.read_text(), BUGS[path.stem]
    status, text = check(source, "--seed", "1", prelude="")
    assert status == 0, text
    assert "credit check: clean." in text

    assert source.count(right) == 1
    status, text = check(source.replace(right, wrong), "--seeds", "2", prelude="")
    assert status == 1
    assert "Finding 1, under seed 0" in text
    assert [part for part in expected if part not in text] == [], text
