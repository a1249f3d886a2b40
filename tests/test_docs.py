"""The manual's Python blocks run as they stand, each page in one namespace."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.filterwarnings("ignore:credit_numba found no CUDA GPU")
@pytest.mark.parametrize(
    "page", ["README.md", "docs/row-functions.md", "docs/kernels.md", "docs/cost-model.md"]
)
def test_code_blocks(page, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    assert "assert" in code
    (script := tmp_path / "page.py").write_text(code)
    runpy.run_path(str(script))
