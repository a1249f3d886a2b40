"""An explanation's facts as text."""

from collections.abc import Iterator, Sequence
from typing import Any

from credit_numba.rowwise.schedule import Schedule

Facts = dict[str, Any]
_MOST_STRIP_LAYOUTS = 16


def render(facts: Facts) -> str:
    sections = (_function, _choice, _candidates, _illegal, _crossover)
    return "\n\n".join(filter(None, ["\n".join(section(facts)) for section in sections]))


def _microseconds(seconds: float) -> str:
    return f"{1e6 * seconds:,.{2 if abs(seconds) < 1e-5 else 1}f}"


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for label, *cells in rows:
        aligned = [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True)]
        yield "  " + "  ".join([label.ljust(widths[0]), *aligned]).rstrip()


def _function(facts: Facts) -> Iterator[str]:
    device, traffic = facts["device"], facts["bytes_per_element"]
    yield f"{facts['function']}: {facts['rows']:,} x {facts['width']:,} on {device['name']}"
    yield f"Its costs are from {device['profile']}."
    if facts.get("runs"):
        yield f"This call runs {facts['runs']}."
    yield "\nStages"
    for number, (each, sweep) in enumerate(zip(facts["passes"], facts["sweeps"], strict=True), 1):
        yield f"  {number}. {'  ' * sweep['loop_depth']}{_pass(each, sweep, facts['width'])}"
    if facts["tables"]:
        yield "\nStored rows"
    for number, table in enumerate(facts["tables"], 1):
        yield f"  table {number}: {table['length']:,} of {table['dtype']}, in {table['place']}"
    if facts["scratch_bytes"]:
        yield f"\nScratch in device memory: {facts['scratch_bytes']:,} bytes."
    least, reread, retained = (f"{traffic[name]:.4g}" for name in ("least", "reread", "retained"))
    yield f"\nBytes per element: {least} at least."
    if facts["screened_out"]:
        yield f"Keeping rows on chip saves nothing: {facts['screened_out']}."
    else:
        yield f"Rereading would add {reread}, which keeping {retained} on chip avoids."


def _pass(each: Facts, sweep: Facts, width: int) -> str:
    if sweep["steps"] == ["loop"]:
        return "loop, which repeats the indented passes"
    arrays = [
        *each["reads"],
        *(f"{name} at other columns" for name in sweep["gathers"]),
        *(f"table {slot + 1}" for slot in sweep["tables"]),
    ]
    parts = [f"reads {', '.join(arrays) or 'no row'}"] if sweep["length"] is not None else []
    if sweep["length"] not in (None, width):
        parts[0] = f"over {sweep['length']:,} elements, {parts[0]}"
    parts += [f"reduces: {', '.join(each['reductions'])}"] if each["reductions"] else []
    parts += [", ".join(sweep["steps"])] if sweep["steps"] else []
    if sweep["writes"]:
        parts.append("writes the loop's next state" if sweep["loop_depth"] else "writes the results")
    return "; ".join(parts)


def _choice(facts: Facts) -> Iterator[str]:
    chosen = next(each for each in facts["candidates"] if each["schedule"] == facts["schedule"])
    yield f"{'Tuned' if facts['tuned'] else 'Chosen'}: {Schedule(**facts['schedule'])}"
    if facts["schedule"]["batch_invariant"]:
        yield "  It is the same for any number of rows, so the times below are for a batch of about 256 MiB."
        return
    if chosen is not facts["candidates"][0] and not facts["tuned"]:
        yield "  It is near enough to the best here, and other batches share its kernel."
    if "a computed row" in chosen["on_chip"]:
        yield "  A computed row stays on chip, so that later passes need not compute it again."
    if facts["schedule"]["online"]:
        yield "  Sums share a pass with the maximum or mean that shifts them, and are moved as it changes."
    if strip := facts["schedule"]["strip"]:
        yield f"  A cluster reads {strip} neighbouring rows together."
    yield (
        f"  Predicted: {_microseconds(chosen['seconds'])} us, "
        f"{facts['ceiling_seconds'] / chosen['seconds']:.0%} of the bandwidth ceiling, "
        f"limited by {chosen['limited_by']}."
    )
    yield (
        f"  Blocks per multiprocessor: {chosen['blocks_per_multiprocessor']}. Waves: {chosen['waves']:,.1f}. "
        f"Bytes per element from device memory: {chosen['memory_bytes_per_element']:.1f}."
    )


def _layout(candidate: Facts) -> str:
    """All of a schedule but its block size."""
    schedule = candidate["schedule"]
    if schedule["strip"]:
        place = f"strips of {schedule['strip']}, cluster {schedule['cluster']}"
        place += f", split {schedule['split']}" * (schedule["split"] > 1)
    elif schedule["rows_per_block"] > 1:
        place = f"{schedule['threads'] // schedule['rows_per_block']}-thread rows"
    else:
        place = f"split {schedule['split']}" if schedule["split"] > 1 else f"cluster {schedule['cluster']}"
        if schedule["split"] > 1 and schedule["cluster"] > 1:
            place += f", cluster {schedule['cluster']}"
    on_chip = f" [{', '.join(candidate['on_chip'])}]" if candidate["on_chip"] else ""
    online = ", online" * schedule["online"]
    return f"{place}, {schedule['keep']}{on_chip}{online}" + ", barrier" * (schedule["exchange"] == "barrier")


def _is_left_out(candidate: Facts, shown: int, facts: Facts) -> bool:
    """Strips have over a hundred layouts."""
    is_chosen = candidate["schedule"] == facts["schedule"]
    return bool(candidate["schedule"]["strip"]) and shown >= _MOST_STRIP_LAYOUTS and not is_chosen


def _candidates(facts: Facts) -> Iterator[str]:
    sizes = sorted({each["schedule"]["threads"] for each in facts["candidates"]})
    times: dict[str, dict[int, str]] = {}
    for each in facts["candidates"]:
        if _layout(each) not in times and _is_left_out(each, len(times), facts):
            continue
        mark = "*" * (each["schedule"] == facts["schedule"])
        times.setdefault(_layout(each), {})[each["schedule"]["threads"]] = mark + _microseconds(
            each["seconds"]
        )
    yield "Predicted microseconds, by threads per block"
    body = [[layout, *(cells.get(size, "") for size in sizes)] for layout, cells in times.items()]
    yield from _table([["", *map(str, sizes)], *body])


def _illegal(facts: Facts) -> Iterator[str]:
    """One reason for each layout, since its block sizes fail alike."""
    by_layout: dict[str, list[Facts]] = {}
    for each in facts["illegal"]:
        by_layout.setdefault(_layout(each).removesuffix(", barrier"), []).append(each)
    if by_layout:
        yield "Illegal"
    for shown, (layout, refused) in enumerate(by_layout.items()):
        if _is_left_out(refused[0], shown, facts):
            yield f"  and {len(by_layout) - shown} more, which as_dict() lists"
            return
        sizes = ", ".join(map(str, sorted({each["schedule"]["threads"] for each in refused})))
        yield f"  {layout}, {sizes} threads: {refused[-1]['reason'].partition(';')[0]}"


def _crossover(facts: Facts) -> Iterator[str]:
    def from_width(width: int | None) -> str:
        return (
            f"from width {width:,}" if width else f"at no width up to {facts['against_width'][-1]['width']:,}"
        )

    paper = facts["published_model"]
    rows = "as many dense rows" if facts["schedule"]["strip"] else "these rows"
    yield f"Crossover: with {rows}, a cluster is 10% ahead of one block {from_width(facts['crossover'])}."
    if not paper["terms"]:
        return
    verdict = "pays" if paper["cluster_pays"] else "does not pay"
    yield "The CREDIT paper's model sets a two-barrier cluster against one block that rereads."
    yield f"By it, a cluster {verdict} here, and pays {from_width(paper['crossover'])}. In microseconds:"
    names = list(paper["terms"][0])[1:]
    body = [
        [f"cluster {terms['cluster']}", *(_microseconds(terms[name]) for name in names)]
        for terms in paper["terms"]
    ]
    yield from _table([["", *names], *body])
