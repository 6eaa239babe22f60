"""The results file: JSON with a version, checked field by field against its dataclasses."""

from __future__ import annotations

import dataclasses
import json
import os
import types
import typing
from pathlib import Path
from typing import Any, TypeVar

from polymagic.saving import write_whole

FORMAT, VERSION = "polymagic-timings", 1
_LARGEST = 1e30
_WORDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false", type(None): "null"}
T = TypeVar("T")


def save(timings: Any, path: str | os.PathLike[str]) -> None:
    content = {"format": FORMAT, "version": VERSION, **dataclasses.asdict(timings)}
    text = json.dumps(content, indent=1, allow_nan=False)
    _read(type(timings), json.loads(text), "")  # what could not be loaded replaces nothing
    write_whole(path, f"{text}\n".encode())


def also_written(text: str, path: str | os.PathLike[str] | None) -> str:
    if path is not None:
        write_whole(path, text.encode())
    return text


def load(kind: type[T], path: str | os.PathLike[str]) -> T:
    try:
        content = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not JSON: {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f'{path} is not a file of timings: it lacks "format": "{FORMAT}"')
    if type(version := content.get("version")) is not int or version < 1:
        raise ValueError(f"{path} is damaged: its version is {version!r:.40}")
    if version > VERSION:
        raise ValueError(
            f"{path} has the newer version {version} of the format, and this polymagic reads up to "
            f"{VERSION}. Upgrade polymagic."
        )
    try:
        return typing.cast(T, _read(kind, content, ""))
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"an object has {key!r:.40} twice")
        found[key] = value
    return found


def _read(kind: Any, value: Any, place: str) -> Any:
    """Check a JSON value against a type, and convert it.

    Unknown fields are passed over, so that a version can gain optional ones.
    """
    origin, parts = typing.get_origin(kind), typing.get_args(kind)

    def require(holds: bool, wanted: str) -> None:
        if not holds:
            raise ValueError(f"`{place.lstrip('.')}` should be {wanted}, not {json.dumps(value):.40}")

    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        require(isinstance(value, dict), "an object")
        for field in dataclasses.fields(kind):
            if field.name not in value and field.default is field.default_factory:  # it has neither
                raise ValueError(f"`{f'{place}.{field.name}'.lstrip('.')}` is missing")
        hints = typing.get_type_hints(kind).items()
        return kind(**{name: _read(t, value[name], f"{place}.{name}") for name, t in hints if name in value})
    if origin is list:
        require(isinstance(value, list), "a list")
        items = [_read(parts[0], item, f"{place}[{k}]") for k, item in enumerate(value)]
        require(parts[0] is not float or all(item > 0 for item in items), "times above zero")
        return items
    if origin is dict:
        require(isinstance(value, dict), "an object")
        return {key: _read(parts[1], item, f"{place}.{key}") for key, item in value.items()}
    if origin is typing.Literal:
        require(value in parts, f"one of {', '.join(parts)}")
        return value
    choices = parts if origin is types.UnionType else (kind,)
    fits = type(value) in choices or (type(value) is int and float in choices)
    require(fits, " or ".join(_WORDS[choice] for choice in choices))
    if type(value) in (int, float):
        require(abs(value) < _LARGEST, "finite")
        require(value >= 0 or str in choices, "zero or more")  # only a size may be text, or negative
    return value
