import subprocess
import sys


def test_only_testing_needs_hypothesis():
    code = "import sys; sys.modules['hypothesis'] = None; import credit_numba; import credit_numba.testing"
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert finished.stderr.splitlines()[-1].startswith("ImportError: credit_numba.testing needs Hypothesis")
