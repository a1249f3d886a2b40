"""Gives the built manual the repository's layout, so that one link works in both."""

from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
_INCLUDED = ["*.md", "LICENSE", "docs/*.md", "docs/*.png", "bench/results/**/*.*", "examples/*.py"]


def on_files(files: Files, config: Any) -> Files:
    of_theme = [each for each in files if each.src_dir != config.docs_dir]
    paths = [
        path.relative_to(ROOT).as_posix() for pattern in _INCLUDED for path in sorted(ROOT.glob(pattern))
    ]
    ours = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    return Files([*of_theme, *ours])
