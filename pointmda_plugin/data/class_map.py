"""Merges or renumbers labels, as in `3:5,4:5`."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile

from ..errors import UserError
from ..geometry.arrays import Array
from .labels import MAX_LABEL

ClassMap = str | Sequence[str] | Mapping[int, int] | None


def parse_class_map(given: ClassMap) -> dict[int, int]:
    """From `FROM:TO` pairs, in a list or separated by commas."""
    if isinstance(given, Mapping):
        given = [f"{source}:{target}" for source, target in given.items()]
    entries = (given.split(",") if isinstance(given, str) else given) if given else ()
    mapping: dict[int, int] = {}
    for entry in entries:
        match = re.fullmatch(r"\s*(\d{1,8})\s*:\s*(\d{1,8})\s*", str(entry))
        if not match or max(int(match[1]), int(match[2])) > MAX_LABEL:
            raise UserError(f"A class map has pairs of labels, as in 3:5,4:5; got '{entry}'.")
        if mapping.setdefault(int(match[1]), int(match[2])) != int(match[2]):
            raise UserError(f"The class map gives label {match[1]} two targets.")
    return mapping


def map_labels(labels: Array, mapping: Mapping[int, int]) -> Array:
    result = labels.copy() if mapping else labels
    for source, target in mapping.items():
        result[labels == source] = target
    return result


def map_names(names: Mapping[int, str], mapping: Mapping[int, int]) -> dict[int, str]:
    """Merged classes get the last words that their names share, or else all their names."""
    groups: dict[int, list[str]] = {}
    for value, name in names.items():
        groups.setdefault(mapping.get(value, value), []).append(name)
    result: dict[int, str] = {}
    for value, group in sorted(groups.items()):
        endings = zip(*(name.split(" ")[::-1] for name in group), strict=False)
        shared = " ".join([w[0] for w in takewhile(lambda w: len({*w}) == 1, endings)][::-1])
        is_usable = len(group) == 1 or (
            shared and shared not in {*names.values(), *result.values()}
        )
        result[value] = shared if is_usable else " + ".join(group)
    return result
