"""The profile's file, and which profile a GPU gets."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.cost import devices
from credit_numba.cost.profile import Control
from credit_numba.cost.profile_file import load, save
from credit_numba.kernel.limits import limits_of
from credit_numba.rowwise.explain.facts import Explanation
from credit_numba.rowwise.runtime.op_impl import impl
from credit_numba.rowwise.runtime.plan import Target

H100 = devices.reference().profile
VERSION_1 = Path(__file__).with_name("profile_version_1.json")


class FakeGpu:
    def __init__(self, name, arch, **changes):
        self.name, self.limits = name, limits_of(arch)
        self._attributes = {
            "MULTIPROCESSOR_COUNT": 132,
            "CLOCK_RATE": 1_980_000,
            "MEMORY_CLOCK_RATE": 2_619_000,
            "GLOBAL_MEMORY_BUS_WIDTH": 5120,
            "L2_CACHE_SIZE": 50 << 20,
            "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": self.limits.shared_bytes + 1024,
            "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
            "MAX_BLOCKS_PER_MULTIPROCESSOR": 32,
        } | changes

    def attribute(self, name):
        return self._attributes[name]

    def resident_clusters(self, size, shared_bytes):
        return self._attributes["MULTIPROCESSOR_COUNT"] // size


@pytest.fixture
def saved(request):
    path = devices.saved_path(H100.name)
    request.addfinalizer(lambda: path.unlink(missing_ok=True))
    return path


def test_a_file_of_version_1_opens_whole(tmp_path):
    save(load(VERSION_1), tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(VERSION_1.read_text())


def test_the_shipped_profile_was_measured():
    assert H100.measured
    assert H100.limits == limits_of("sm_90")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_a_windows_editor(tmp_path, encoding):
    (path := tmp_path / "p.json").write_text(VERSION_1.read_text(), encoding, newline="\r\n")
    assert load(path) == load(VERSION_1)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.update(format_version=2), "format_version is 2, and this release reads 1"),
        (lambda d: d.pop("clock_hz"), "clock_hz is missing"),
        (lambda d: d.update(clock=1), "clock is no field of a profile"),
        (lambda d: d.update(copy_bandwidth=0), "copy_bandwidth is 0, and must be a number from 1e"),
        (lambda d: d.update(clock_hz=1980), r"clock_hz is 1980, and must be a number from 1e\+07 to 1e\+11"),
        (lambda d: d.update(read_bandwidth=3087.5), "read_bandwidth is 3087.5"),
        (lambda d: d.update(launch_seconds=0.86), "launch_seconds is 0.86"),
        (lambda d: d.update(l2_bytes=50), "l2_bytes is 50"),
        (lambda d: d.update(store_visibility_cycles=2e-7), "store_visibility_cycles is 2e-07"),
        (lambda d: d.update(threads_per_multiprocessor=64), "threads_per_multiprocessor is 64"),
        (lambda d: d.update(shared_bytes_per_block=300_000), "shared_bytes_per_block is 300000.*at most"),
        (lambda d: d.update(multiprocessors=60), r"clusters\[0\].multiprocessors is 132.*60"),
        (lambda d: d["clusters"][4].update(multiprocessors=7), r"clusters\[4\].multiprocessors is 7"),
        (lambda d: d["clusters"].pop(0), r"clusters has the sizes \[2, 4, 8, 16\]"),
        (lambda d: d["clusters"][1].update(size=4), r"clusters has the sizes \[1, 4, 4, 8, 16\]"),
        (lambda d: d["controls"][1].update(cluster=3), r"controls\[1\].cluster is 3"),
        (lambda d: d.update(controls=d["controls"][:2]), "controls has no entry whose cluster is 2"),
        (lambda d: d.update(name="H100\ud800"), "name is .*, and must be text on one line"),
        (lambda d: d.update(copy_bandwidth=float("nan")), "copy_bandwidth is NaN"),
        (lambda d: d.update(multiprocessors=1.5), "multiprocessors is 1.5, and must be a whole number"),
        (lambda d: d.update(multiprocessors=True), "multiprocessors is true"),
        (lambda d: d.update(name=None), "name is null, and must be text"),
        (lambda d: d.update(clusters=[]), r"clusters is \[\], and must be a list"),
        (lambda d: d.update(compute_major=8), r"clusters\[1\].size is 2, and must be one of \[1\] on sm_80"),
        (lambda d: d["clusters"][1].update(size=3), r"clusters\[1\].size is 3"),
        (lambda d: d["local"].update(latency_cycles="30"), 'local.latency_cycles is "30"'),
        (lambda d: d["controls"][1].update(barriers=-1), r"controls\[1\].barriers is -1"),
    ],
)
def test_a_damaged_file_is_named_with_its_field(tmp_path, edit, message):
    edit(document := json.loads(VERSION_1.read_text()))
    (path := tmp_path / "p.json").write_text(json.dumps(document))
    with pytest.raises(credit.CreditError, match=f"{path} cannot be used: {message}.*credit calibrate"):
        load(path)


def test_a_field_given_twice(tmp_path):
    (path := tmp_path / "p.json").write_text(VERSION_1.read_text().replace("{", '{"clock_hz": 1e9,', 1))
    with pytest.raises(credit.CreditError, match=f"{path} cannot be used: clock_hz is given twice"):
        load(path)


def test_whole_numbers_written_with_a_point(tmp_path):
    (path := tmp_path / "p.json").write_text(json.dumps(json.loads(VERSION_1.read_text(), parse_int=float)))
    assert repr(load(path)) == repr(load(VERSION_1))


@pytest.mark.parametrize("content", [b"", b"[]", b'{"format_version": 1, "na', b"\xff\x00\x01"])
def test_a_file_that_is_no_profile(tmp_path, content):
    (path := tmp_path / "p.json").write_bytes(content)
    with pytest.raises(credit.CreditError, match=f"{path} cannot be used"):
        load(path)


def test_a_calibration_comes_before_the_shipped_profile(saved):
    assert devices.for_gpu(FakeGpu(H100.name, "sm_90")) == devices.reference()
    save(slower := dataclasses.replace(H100, copy_bandwidth=1e12), saved)
    assert devices.for_gpu(FakeGpu(H100.name, "sm_90")) == (slower, f"the calibration in {saved}")


def test_a_partition_of_a_known_card_is_estimated(saved):
    save(H100, saved)
    source = devices.for_gpu(FakeGpu(H100.name, "sm_90", MULTIPROCESSOR_COUNT=60))
    assert (source.profile.multiprocessors, source.profile.measured) == (60, None)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_100", "sm_120"])
def test_an_unknown_gpu_gets_an_estimate_and_explain_says_so(arch, tmp_path):
    gpu = FakeGpu("Unknown", arch, MULTIPROCESSOR_COUNT=40, GLOBAL_MEMORY_BUS_WIDTH=2560)
    source = devices.for_gpu(gpu)
    assert source.profile.limits == gpu.limits
    assert source.profile.copy_bandwidth == pytest.approx(H100.copy_bandwidth / 2)
    save(source.profile, tmp_path / "p.json")
    assert load(tmp_path / "p.json") == source.profile

    op = credit.ops.quantize_rows
    arguments = impl(op).take((np.empty((512, 65536), np.float32),), {})
    plan = impl(op).new_plan(arguments, credit.Schedule(), Target(None, gpu.limits, source))
    explanation = Explanation("quantize_rows", plan)
    assert "an estimate from its attributes; `credit calibrate` measures it" in str(explanation)
    assert (explanation.schedule.cluster > 1) == gpu.limits.has_clusters


def test_control_times_follow_the_nearest_measurements():
    controls = [Control(2, 0, 0, 1.0), Control(2, 0, 2, 3.0), Control(2, 900, 0, 5.0), Control(4, 0, 0, 9.0)]
    profile = dataclasses.replace(H100, controls=tuple(controls))
    assert [profile.control_seconds(2, 100, barriers) for barriers in (0, 1, 6)] == [1, 2, 7]
    assert (profile.control_seconds(2, 800, 4), profile.control_seconds(8, 0, 0)) == (5, 9)
