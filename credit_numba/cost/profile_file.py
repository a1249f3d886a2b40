"""A profile as a JSON file, which people may edit, and so is checked field by field."""

import dataclasses
import json
import types
import typing
import unicodedata
from pathlib import Path
from typing import Any

from credit_numba.cost.profile import Profile
from credit_numba.errors import ProfileError
from credit_numba.kernel.limits import CLUSTER_SIZES

FORMAT_VERSION = 1
MOST_BYTES = 1 << 20
_NOT_TEXT = {"Cc", "Cs", "Zl", "Zp"}  # Unicode's controls, surrogates and line breaks


def save(profile: Profile, path: Path) -> None:
    document = {"format_version": FORMAT_VERSION} | dataclasses.asdict(profile)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Renamed into place, so that no other process reads half of it.
    draft = path.with_name(f"{path.name}.partial")
    draft.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n")
    draft.replace(path)


def load(path: Path) -> Profile:
    try:
        with path.open("rb") as file:
            if len(content := file.read(MOST_BYTES + 1)) > MOST_BYTES:
                raise ValueError(f"it is over the limit of {MOST_BYTES:,} bytes")
        document = json.loads(content, object_pairs_hook=_without_repeats)
        version = document.pop("format_version", None) if isinstance(document, dict) else None
        if version != FORMAT_VERSION:
            raise ValueError(f"format_version is {version!r}, and this release reads {FORMAT_VERSION}")
        return _consistent(_parse(Profile, document, ""))
    except (OSError, ValueError, RecursionError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ProfileError(
            f"the profile {path} cannot be used: {reason}; mend or delete it, or run `credit calibrate`"
        ) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON readers keep the last, so an edit added above the original would do nothing."""
    record: dict[str, Any] = {}
    for name, value in pairs:
        if name in record:
            raise ValueError(f"{name} is given twice")
        record[name] = value
    return record


def _consistent(profile: Profile) -> Profile:
    per_block, most = profile.shared_bytes_per_block, profile.shared_bytes_per_multiprocessor
    wanted = f"at most shared_bytes_per_multiprocessor, {most}"
    _require(per_block <= most, "shared_bytes_per_block", per_block, wanted)
    allowed = CLUSTER_SIZES if profile.limits.has_clusters else (1,)
    for index, cluster in enumerate(profile.clusters):
        wanted = f"one of {list(allowed)} on {profile.limits.arch}"
        _require(cluster.size in allowed, f"clusters[{index}].size", cluster.size, wanted)
        fits = cluster.size <= cluster.multiprocessors <= profile.multiprocessors
        wanted = f"from its size, {cluster.size}, to the GPU's multiprocessors, {profile.multiprocessors}"
        _require(fits, f"clusters[{index}].multiprocessors", cluster.multiprocessors, wanted)
    # The models would give a missing size the costs of its neighbour.
    sizes = sorted(cluster.size for cluster in profile.clusters)
    needed = [size for size in allowed if size <= sizes[-1]]
    if sizes != needed:
        raise ValueError(f"clusters has the sizes {sizes}, and must have each of {needed} once")
    for index, control in enumerate(profile.controls):
        wanted = f"one of {list(allowed)} on {profile.limits.arch}"
        _require(control.cluster in allowed, f"controls[{index}].cluster", control.cluster, wanted)
    if missing := set(sizes) - {control.cluster for control in profile.controls}:
        raise ValueError(f"controls has no entry whose cluster is {min(missing)}")
    return profile


def _parse(kind: Any, value: Any, field: str) -> Any:
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _parse(members[0], value, field)
    if origin is tuple:
        _require(isinstance(value, list) and value, field, value, "a list with one entry or more")
        return tuple(_parse(members[0], entry, f"{field}[{index}]") for index, entry in enumerate(value))
    if dataclasses.is_dataclass(kind):
        return _parse_record(kind, value, field)
    if kind is str:
        is_text = isinstance(value, str) and _NOT_TEXT.isdisjoint(map(unicodedata.category, value))
        _require(is_text, field, value, "text on one line, with no control characters")
        return value
    number, least, most = members
    is_in_range = type(value) in (int, float) and least <= value <= most
    wanted = (
        f"a number from {least:g} to {most:g}"
        if number is float
        else f"a whole number from {least} to {most}"
    )
    _require(is_in_range and number(value) == value, field, value, wanted)
    return number(value)


def _parse_record(kind: Any, value: Any, field: str) -> Any:
    _require(isinstance(value, dict), field, value, "an object")
    kinds, prefix = typing.get_type_hints(kind, include_extras=True), f"{field}." * bool(field)
    for names, fault in (
        (value.keys() - kinds, "is no field of a profile"),
        (kinds - value.keys(), "is missing"),
    ):
        if names:
            raise ValueError(f"{prefix}{min(names)} {fault}")
    return kind(**{name: _parse(kinds[name], value[name], prefix + name) for name in kinds})


def _require(holds: Any, field: str, value: Any, wanted: str) -> None:
    if not holds:
        raise ValueError(f"{field} is {json.dumps(value)[:60]}, and must be {wanted}")
