"""The manual's Python blocks run as they stand, each page in one namespace."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = ["arrays", "row-functions", "gradients", "ops", "pytorch", "kernels", "pipelines", "cost-model"]


@pytest.mark.filterwarnings("ignore:credit_numba found no CUDA GPU")
@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_code_blocks(page, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    assert "assert" in code
    if "import torch" in code:
        pytest.importorskip("torch")
    (script := tmp_path / "page.py").write_text(code)
    runpy.run_path(str(script))
