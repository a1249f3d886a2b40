import os
import subprocess
import sys

import pytest
from cuda import pathfinder
from cuda.bindings import driver as cu

import credit_numba as credit
from credit_numba import cli
from credit_numba.cli.doctor import toolchain, trial
from credit_numba.cli.doctor.finding import Finding
from credit_numba.cost import devices
from credit_numba.gpu import compiler, driver
from credit_numba.gpu.device import open_device
from tests.support import fake_driver


@pytest.fixture
def doctor(capsys):
    """Its exit status, each subject's status, and all that it printed."""

    def run(*arguments):
        code, report = cli.main(["doctor", *arguments]), capsys.readouterr().out
        lines = [line.split() for line in report.split("\n\n")[0].splitlines() if line[0] != " "]
        return code, {words[1]: words[0] for words in lines}, report

    return run


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(driver, "device_count", lambda: 0)


@pytest.fixture
def no_trial(monkeypatch):
    monkeypatch.setattr(trial, "check", lambda gpu: Finding("ok", ""))


@pytest.fixture
def fake(monkeypatch):
    with fake_driver.installed() as installed:
        installed.cuDriverGetVersion = lambda: 13000
        yield installed
        monkeypatch.undo()  # its patches lie over the fake, so they go first


def test_without_a_gpu_the_kernel_is_compiled_and_simulated(no_gpu, doctor):
    code, statuses, report = doctor()
    assert (code, statuses["GPU"], statuses["kernel"]) == (0, "note", "ok"), report
    assert "16 blocks compiled for sm_90" in report and "ran in the simulator" in report
    assert report.count("  CUDA 1") == len(toolchain.LIBRARIES)


@pytest.mark.gpu
def test_on_a_gpu(doctor):
    code, statuses, report = doctor()
    print(report)
    assert code == 0 and {statuses[name] for name in ("driver", "GPU", "clusters", "kernel")} == {"ok"}
    assert open_device(0).name in report and "ran on the GPU" in report


def test_a_gpu_that_computes_nothing_fails(fake, doctor):
    code, statuses, report = doctor("--gpu", "1")
    assert (code, [name for name in statuses if statuses[name] != "ok"]) == (1, ["kernel"]), report
    assert "wrong answer on the GPU" in report and "128 at 16" in report and "GPU 1; 2 visible" in report
    assert [(each.device, each.cluster) for each in fake.launches] == [(1, (16, 1, 1))]


def test_an_older_gpu_gets_one_block(fake, doctor, monkeypatch):
    monkeypatch.setitem(fake_driver._ATTRIBUTES, "COMPUTE_CAPABILITY_MAJOR", 8)
    _, statuses, report = doctor()
    assert statuses["clusters"] == "note" and "one block compiled for sm_80" in report
    assert [each.grid for each in fake.launches] == [(1, 1, 1)]


def test_a_driver_that_does_not_start(fake, no_trial, doctor, monkeypatch):
    monkeypatch.setattr(cu, "cuInit", lambda flags: (cu.CUresult.CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,))
    code, statuses, report = doctor()
    assert (code, statuses["driver"]) == (1, "FAIL")
    assert "SYSTEM_DRIVER_MISMATCH" in report and "nvidia-smi" in report


def test_a_damaged_profile_is_named(fake, no_trial, doctor, monkeypatch, tmp_path):
    (path := tmp_path / "profile.json").write_text("{")
    monkeypatch.setattr(devices, "saved_path", lambda name: path)
    code, statuses, report = doctor()
    assert (code, statuses["profile"]) == (1, "FAIL") and f"or delete {path}" in report


def test_a_cache_that_cannot_be_written(no_gpu, no_trial, doctor, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CREDIT_NUMBA_CACHE", str(tmp_path / "file" / "kernels"))
    code, statuses, report = doctor()
    assert (code, statuses["cache"]) == (0, "note") and "Set CREDIT_NUMBA_CACHE" in report


@pytest.mark.parametrize(("version", "extra"), [(12080, "cu12"), (13000, "cu13")])
def test_a_missing_toolchain_gets_the_drivers_extra(fake, no_trial, doctor, monkeypatch, version, extra):
    def load(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", load)
    monkeypatch.setattr(toolchain, "version_of", lambda name: "13.0")
    fake.cuDriverGetVersion = lambda: version
    code, statuses, report = doctor()
    assert (code, statuses["NVVM"]) == (1, "FAIL")
    assert report.count(f'pip install "numba-cuda[{extra}]"') == 1


@pytest.mark.parametrize(
    ("supported", "compiler", "linker", "advice"),
    [
        ((11, 8), (12, 9), (12, 9), "driver 525"),
        ((12, 8), (13, 0), (13, 0), "[cu12]"),
        ((13, 0), (13, 1), (13, 0), '"nvidia-nvjitlink>=13.1"'),
        (None, (12, 9), (12, 8), '"nvidia-nvjitlink-cu12>=12.9"'),
    ],
)
def test_mismatched_releases(monkeypatch, supported, compiler, linker, advice):
    monkeypatch.setattr(toolchain, "driver_release", lambda: supported)
    monkeypatch.setattr(toolchain, "_release_of", {"NVVM": compiler, "nvJitLink": linker}.get)
    assert advice in toolchain.remedy()


def test_a_gpu_that_is_not_there_is_a_usage_error(fake, capsys):
    assert cli.main(["doctor", "--gpu", "2"]) == 2
    assert "use 0 to 1" in capsys.readouterr().err


def test_it_starts_with_no_cuda_at_all():
    script = """if True:
        import sys
        from cuda import pathfinder

        def load(name):
            raise pathfinder.DynamicLibNotFoundError(name)

        pathfinder.load_nvidia_dynamic_lib = load
        from credit_numba.cli import main
        sys.exit(main(["doctor"]))
    """
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert (run.returncode, run.stderr) == (1, "")
    assert "Failed: NVVM, NVRTC, nvJitLink, kernel." in run.stdout and "pip install" in run.stdout


@pytest.mark.parametrize(("file", "library"), [("libnvrtc.so.13", "NVRTC"), ("libnvvm.so.4", "NVVM")])
def test_compiling_names_the_library_that_is_missing(monkeypatch, file, library):
    def compile_without(*arguments, **options):
        raise pathfinder.DynamicLibNotFoundError(f'Failure finding "{file}"')

    monkeypatch.setattr(compiler.dispatcher, "_Kernel", compile_without)
    with pytest.raises(credit.CreditError, match=f"needs {library}"):
        credit.jit(lambda: None).ptx()
