"""Install the last commit as a user would, with the newest dependencies, and use it outside the checkout.

Each combination of Python, source and extra gets a new environment, which is then removed. Needs no GPU.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES, EXTRAS = ("wheel", "git"), ("cu13", "cu12", "none")
SHOWN = ("numba", "llvmlite", "numpy", "cuda-bindings", "cuda-core", "nvidia-nvvm", "nvidia-cuda-nvcc-cu12")


class CheckError(Exception):
    pass


def run(*command, folder, statuses=(0,)):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    environment["CREDIT_NUMBA_CACHE"] = str(folder / "cache")
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode not in statuses:
        words = " ".join(map(str, command))
        raise CheckError(f"{words} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def build_wheel(folder):
    run("git", "clone", "--quiet", ROOT, clone := folder / "clone", folder=folder)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, clone, folder=folder)
    (wheel,) = folder.glob("*.whl")
    tracked = set(run("git", "-C", clone, "ls-files", "credit_numba", folder=folder).splitlines())
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    if packed != tracked:
        raise CheckError(f"the wheel lacks {sorted(tracked - packed)}, and adds {sorted(packed - tracked)}")
    print(f"{wheel.name} has all {len(packed)} files of the package", flush=True)
    return wheel


def check(python, url, extra, folder):
    """Returns the versions that it ran with."""
    run(python, "-m", "venv", folder / "venv", folder=folder)
    python, credit = (folder / "venv" / "bin" / name for name in ("python", "credit"))
    requirement = url if extra == "none" else f"credit_numba[{extra}] @ {url}"
    if "@ git+file" in requirement:  # which pip 23 takes for a path
        run(python, "-m", "pip", "install", "--upgrade", "--no-compile", "pip", folder=folder)
    run(python, "-m", "pip", "install", "--no-compile", requirement, folder=folder)
    run(credit, "demo", folder=folder)
    run(credit, "explain", "softmax", "--rows=4096", "--cols=65536", folder=folder)
    if extra != "none":
        run(credit, "doctor", folder=folder)
        run(python, shutil.copy(Path(__file__).with_name("compile_kernels.py"), folder), folder=folder)
    else:  # the machine may have a toolkit of its own
        report = run(credit, "doctor", folder=folder, statuses=(0, 1))
        if "Every check passed" not in report and "pip install" not in report:
            raise CheckError(f"credit doctor does not say what to install:\n{report}")
    listing = json.loads(run(python, "-m", "pip", "list", "--format=json", folder=folder))
    versions = [f"{each['name']} {each['version']}" for each in listing if each["name"].startswith(SHOWN)]
    return ", ".join([run(python, "--version", folder=folder).strip(), *versions])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--pythons", nargs="+", default=[sys.executable], metavar="PYTHON", help="default: this one")
    add("--sources", nargs="+", choices=SOURCES, default=SOURCES, help="default: both")
    add("--extras", nargs="+", choices=EXTRAS, default=EXTRAS, help="default: each")
    options = parser.parse_args()
    if missing := [python for python in options.pythons if not shutil.which(python)]:
        parser.error(f"there is no {missing[0]}")
    pythons = [os.path.abspath(shutil.which(python)) for python in options.pythons]
    failures = 0
    with tempfile.TemporaryDirectory() as built:
        urls = {"wheel": build_wheel(Path(built)).as_uri(), "git": f"git+{Path(built, 'clone').as_uri()}"}
        for python, source, extra in itertools.product(pythons, options.sources, options.extras):
            print(f"{source}, {extra}: ", end="", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                try:
                    print(f"ok with {check(python, urls[source], extra, Path(folder))}", flush=True)
                except CheckError as error:
                    print(f"FAILED: {error}", flush=True)
                    failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CheckError as error:
        sys.exit(str(error))
