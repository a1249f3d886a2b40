"""The page's plots. Their pixels depend on matplotlib's version, so each records what it was drawn from."""

import hashlib
import importlib
from pathlib import Path

from bench.page.saved import Saved

NAMES = ("ops", "rows")


def redraw(saved: Saved) -> None:
    from PIL import Image, PngImagePlugin  # matplotlib brings it

    for name in NAMES:
        path = saved.folder / f"{name}.png"
        importlib.import_module(f"bench.{name}.plot").save_plot(getattr(saved, name), path)
        (notes := PngImagePlugin.PngInfo()).add_text("Source", _source(path))
        with Image.open(path) as image:
            image.save(path, pnginfo=notes)


def out_of_date(saved: Saved) -> list[Path]:
    paths = [saved.folder / f"{name}.png" for name in NAMES]
    return [path for path in paths if not (path.exists() and _source(path).encode() in path.read_bytes())]


def _source(plot: Path) -> str:
    results = plot.with_suffix(".json")
    return f"{results.name}, SHA-256 {hashlib.sha256(results.read_text().encode()).hexdigest()}"
