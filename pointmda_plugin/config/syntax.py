"""Parses YAML, and the command line's `key=value` and `--key value`."""

import re
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import yaml

from ..errors import UserError
from .frozen import flatten_config

MAX_BYTES = 2**20
MAX_DEPTH, MAX_VALUE_COUNT = 32, 100_000  # after aliases are expanded
_NULLS = ("null", "None", "~", "")
_PATH_KEYS = ("_dir", "_path", "_root", "url", "checksum")


class _Loader(yaml.SafeLoader):
    """Reads only what JSON has, so a date is a string, and rejects duplicate keys."""

    def construct_yaml_map(self, node: Any) -> Any:
        keys = [key for key, _ in node.value if key.tag != "tag:yaml.org,2002:merge"]
        lines: dict[Hashable, int] = {}
        for key in keys:
            name, line = str(key.value), key.start_mark.line + 1
            if name in lines:
                raise ValueError(f"'{name}' is set twice, on lines {lines[name]} and {line}")
            lines[name] = line
        return super().construct_yaml_map(node)

    def construct_yaml_int(self, node: Any) -> Any:
        """YAML 1.1 would read `3:5` as a number in base 60."""
        return node.value if ":" in node.value else super().construct_yaml_int(node)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.construct_yaml_map)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)
for _dialect in (_Loader, _Dumper):  # YAML 1.1 reads `1e-3` as a string
    _dialect.add_implicit_resolver(
        "tag:yaml.org,2002:float",
        re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
        "-+.0123456789",
    )


def _check_structure(content: Any) -> None:
    """Breadth first, so that recursive and exponentially large aliases are found quickly."""
    level, value_count = [content], 0
    for _ in range(MAX_DEPTH):
        children: list[Any] = []
        for value in level:
            if not isinstance(value, dict | list | str | int | float | None):
                raise ValueError(f"a value of type {type(value).__name__} is not supported")
            if isinstance(value, dict) and (keys := [k for k in value if not isinstance(k, str)]):
                raise ValueError(f"the key {keys[0]!r} is not a string")
            children += (
                value.values()
                if isinstance(value, dict)
                else value
                if isinstance(value, list)
                else ()
            )
            if value_count + len(children) > MAX_VALUE_COUNT:
                raise ValueError(f"it expands to more than {MAX_VALUE_COUNT:,} values")
        if not (level := children):
            return
        value_count += len(children)
    raise RecursionError


def _parse_yaml(source: Any, description: str) -> Any:
    try:
        _check_structure(content := yaml.load(source, _Loader))
    except RecursionError as error:
        cause = f"it is recursive, or nested more than {MAX_DEPTH} levels deep"
        raise UserError(f"Cannot read {description}: {cause}.") from error
    except (yaml.YAMLError, ValueError, LookupError) as error:
        raise UserError(f"Cannot read {description}: {' '.join(str(error).split())}.") from error
    return content


def read_yaml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} exceeds the limit of 1 MiB for a cfg.")
    with path.open("rb") as file:
        content = _parse_yaml(file, str(path))
    if not isinstance(content, dict | None):
        raise UserError(f"{path} must be a mapping of `key: value` lines.")
    return content or {}


def find_empty_keys(path: Path) -> list[str]:
    """The dotted keys that have nothing after the colon, in a file that `read_yaml` accepts."""
    content = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}  # every scalar is a string
    values = flatten_config(content) if isinstance(content, dict) else {}
    return [key for key, value in values.items() if value == ""]


def format_yaml(content: dict[str, Any]) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def parse_value(key: str, text: str) -> Any:
    if text in _NULLS:
        return None
    if key.endswith(_PATH_KEYS) and not text.startswith("["):
        return text
    if text.startswith("(") and text.endswith(")"):
        text = f"[{text[1:-1]}]"
    text = re.sub(r"(?<=[\[, ])None(?=[\], ])", "null", text)
    return _parse_yaml(text, f"the value of {key}={text[:100]}")


def parse_arguments(arguments: Iterable[str]) -> dict[str, Any]:
    """Values by dotted key. A repeated key takes its last value."""
    overrides = {}
    remaining = iter([arguments] if isinstance(arguments, str) else arguments)
    for argument in remaining:
        key, equals, text = argument.removeprefix("--").partition("=")
        value = text if equals else next(remaining, None)
        if value is None or not (equals or argument.startswith("--") or "=" not in value):
            raise UserError(f"'{argument}' has no value. Write key=value or --key value.")
        overrides[key] = parse_value(key, value)
    return overrides
