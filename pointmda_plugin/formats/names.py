"""The standard field names, and their aliases in other programs."""

import re
from collections.abc import Container, Iterable
from itertools import count

COLOR_FIELDS = ("red", "green", "blue")
FIELD_GROUPS = ("x", "y", "z"), ("nx", "ny", "nz"), COLOR_FIELDS, ("label",)

_AXIS_ALIASES = {
    "x": "east easting e",
    "y": "north northing n",
    "z": "elevation elev height altitude h",
}
# Each field's aliases as `normalize_name` gives them, in order of precedence.
_ALIASES = {
    **{
        axis: f"{axis} {aliases} pos{axis} point{axis} position{axis} coord{axis} {axis}coord"
        for axis, aliases in _AXIS_ALIASES.items()
    },
    **{f"n{axis}": f"n{axis} normal{axis}" for axis in "xyz"},
    **{color: f"{color} {color[0]} diffuse{color}" for color in COLOR_FIELDS},
    "label": "label labels classification class seg part segment",
    "intensity": "intensity i reflectance reflectivity remission strength",
    "return_number": "returnnumber returnnum",
    "number_of_returns": "numberofreturns numreturns returncount",
    "nir": "nir infrared nearinfrared",
    "gps_time": "gpstime",
}


def normalize_name(name: str) -> str:
    """`name` without case, unit, punctuation and CloudCompare's `scalar_` prefix."""
    return re.sub(r"[(\[].*|^scalar_|_m$|[\W_]", "", name.lower().strip())


def match_field_names(names: Iterable[str]) -> dict[str, str]:
    """Map each standard field to the one of `names` that is its alias, if any is."""
    normalized: dict[str, str] = {}
    for name in names:
        normalized.setdefault(normalize_name(name), name)
    matches = {
        field: next((normalized[alias] for alias in aliases.split() if alias in normalized), None)
        for field, aliases in _ALIASES.items()
    }
    return {field: name for field, name in matches.items() if name is not None}


def find_field(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that equals `name`, is its alias, or differs only in spelling."""
    if name in (names := list(names)):
        return name
    return match_field_names(names).get(name.lower()) or next(
        (other for other in names if normalize_name(other) == normalize_name(name)), None
    )


def make_unique_name(name: str, existing_names: Container[str]) -> str:
    """`name`, or the first of `name_2`, `name_3` and so on that is not in `existing_names`."""
    candidates = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(candidate for candidate in candidates if candidate not in existing_names)
