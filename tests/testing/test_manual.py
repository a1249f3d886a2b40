import re
import runpy
import subprocess
import sys
from pathlib import Path


def test_the_manuals_code_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs/testing.md").read_text()
    (script := tmp_path / "page.py").write_text(
        "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    )
    assert {"centre", "reverse", "loss", "test_peak"} <= runpy.run_path(str(script)).keys()


def test_only_testing_needs_hypothesis():
    code = "import sys; sys.modules['hypothesis'] = None; import credit_numba; import credit_numba.testing"
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert finished.stderr.splitlines()[-1].startswith("ImportError: credit_numba.testing needs Hypothesis")
