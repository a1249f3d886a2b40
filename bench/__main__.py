"""`python -m bench SUITE` measures, and adds to the saved results. `page` writes them into the manual.

It exits with 1 if ours failed or was wrong, or the deadline cut the run short, and with 2 if it could not
start. A peer's failure shows in the tables only.
"""

import argparse
import importlib.util
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path

from bench.harness.results import FormatError, Results, load
from bench.harness.runner import Runner, select
from bench.harness.suite import CannotRunError, Suite, is_ours, positive

# Imported on demand, since most need PyTorch.
SUITES = {
    "ops": "bench.ops.suite:Ops",
    "head": "bench.head.suite:Head",
    "step": "bench.step.suite:Step",
    "language": "bench.language.suite:Language",
    "sampling": "bench.sampling.suite:Sampling",
    "rows": "bench.rows.suite:Rows",
    "model": "bench.model.suite:Model",
    "sums": "bench.sums:Sums",
    "pipelines": "bench.pipelines.suite:Pipelines",
    "networks": "bench.networks:Networks",
    "copies": "bench.copies:Copies",
    "shapes": "bench.shapes.suite:Shapes",
    "host": "bench.host.gpu:Host",
    "cpu": "bench.host.cpu:Cpu",
    "simulator": "bench.simulator:Simulator",
    "calls": "bench.calls.suite:Calls",
}
_ROOT = Path(__file__).parents[1]
_RESULTS = _ROOT / "bench" / "results"


def _suite(parser: argparse.ArgumentParser, name: str, argv: list[str]) -> int:
    add = parser.add_argument
    add("--points", nargs="+", metavar="X", help="parts of names, such as softmax or 'jsd/4096x*'")
    add("--contenders", nargs="+", metavar="X", help="libraries, or forms such as liger:cute or liger:")
    add("--list", action="store_true", help="only show the chosen points and their contenders")
    add("--missing", action="store_true", help="skip the points that are already saved")
    add("--deadline", type=positive, metavar="SECONDS", help="stop then, and keep what has been measured")
    add("--workers", type=positive, metavar="N", help="default: one a core, as far as device memory allows")
    add("--output", type=Path, metavar="DIR", help="default: bench/results, or the folder of --from-json")
    add("--from-json", type=Path, metavar="FILE", help="only redraw saved results; needs no GPU or PyTorch")
    if name == "pipelines":
        add("--fit", action="store_true", help="then refit the model, and rewrite its constants")
    if not any(word.startswith("--from") for word in argv):
        kind: type[Suite] = pkgutil.resolve_name(SUITES[name])
        parser.description = kind.__doc__
        kind.add_options(parser)
    options = parser.parse_args(argv)
    options.output = options.output or (options.from_json.parent if options.from_json else _RESULTS)
    if options.from_json:
        _finish(load(options.from_json, name), options.output, options)
        return 0
    if options.list:
        for point, contenders in select(kind(options)).items():
            print(f"{point.name}: {' '.join(contenders)}")
        return 0
    (runner := Runner(name, kind(options))).run()
    _finish(runner.results, runner.path.parent, options)
    wrong = [r for r in runner.fresh.records if is_ours(r.contender) and (r.failures or not r.accurate)]
    for record in wrong:
        print(f"{record.point}: {record.contender} failed, or is wrong or unchecked", file=sys.stderr)
    if runner.unfinished:
        left = dict.fromkeys(task.point.name for task in runner.unfinished)
        print(f"The deadline passed. To go on, use --points {' '.join(left)}", file=sys.stderr)
    return int(bool(wrong or runner.unfinished))


def _finish(results: Results, folder: Path, options: argparse.Namespace) -> None:
    from bench.report import pages

    if getattr(options, "fit", False):
        pkgutil.resolve_name("bench.pipelines.fit:refit")(results)
    print(pages.tables_of(results))
    if results.points:
        plots = {folder / name: plot for name, plot in pages.plots_of(results).items()}
        if plots and not importlib.util.find_spec("matplotlib"):
            print("There are no plots, since matplotlib is not installed.", file=sys.stderr)
            plots = {}
        pages.refresh({folder / f"{results.suite}.md": pages.report(results)}, plots)
        print(f"The full results are in {folder}.")


def _page(parser: argparse.ArgumentParser, name: str, argv: list[str]) -> int:
    """Rewrite the tables and plots of the README, the manual and bench/results, with no GPU."""
    from bench.report.pages import refresh_all

    add = parser.add_argument
    add("--check", action="store_true", help="change nothing, and exit with 1 if something is out of date")
    add("--results", type=Path, default=_RESULTS, metavar="DIR", help="default: bench/results")
    add("--page", type=Path, metavar="FILE", help="default: README.md and the pages in docs")
    options = parser.parse_args(argv)
    pages = [options.page] if options.page else [_ROOT / "README.md", *sorted(_ROOT.glob("docs/*.md"))]
    stale = refresh_all(pages, options.results, options.check)
    for path in stale:
        print(f"{path} is {'out of date; run python -m bench page' if options.check else 'rewritten'}")
    return int(options.check and bool(stale))


def _fit(parser: argparse.ArgumentParser, name: str, argv: list[str]) -> int:
    """Refit the chooser to the saved sweeps of `model` and `sums`, with no GPU. It takes about a minute."""
    parser.add_argument(
        "--results", type=Path, default=_RESULTS, metavar="DIR", help="default: bench/results"
    )
    parser.add_argument("--cross-validate", action="store_true", help="also score functions left out in turn")
    options = parser.parse_args(argv)
    pkgutil.resolve_name("bench.model.fit:refit")(options.results, options.cross_validate)
    return 0


def _logits(parser: argparse.ArgumentParser, name: str, argv: list[str]) -> int:
    """Save a pretrained model's logits, for `sampling --model-logits`."""
    parser.add_argument("model", help="its name on Hugging Face")
    parser.add_argument("file", type=Path, help="the .npy file to write")
    options = parser.parse_args(argv)
    pkgutil.resolve_name("bench.sampling.logits:save_model_logits")(options.model, options.file)
    return 0


def main(argv: list[str]) -> int:
    commands: dict[str, Callable[..., int]] = dict.fromkeys(SUITES, _suite)
    commands |= {"page": _page, "fit": _fit, "logits": _logits}
    if not argv or argv[0] not in commands:
        parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
        parser.add_argument("command", choices=commands, help="each has its own --help")
        parser.parse_args(argv[:1])
    name, command = argv[0], commands[argv[0]]
    try:
        return command(
            argparse.ArgumentParser(f"python -m bench {name}", None, command.__doc__), name, argv[1:]
        )
    except ModuleNotFoundError as error:
        print(f"bench {name}: {error.name} must be installed: pip install -e '.[bench]'", file=sys.stderr)
    except (CannotRunError, FormatError, OSError) as error:
        print(f"bench {name}: {error}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
