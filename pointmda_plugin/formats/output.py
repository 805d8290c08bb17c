"""The fields of an input that every writer carries over."""

import re

from .cloud import Fields, Rows
from .names import FIELD_GROUPS, make_unique_name, match_field_names


def collect_output_fields(rows: Rows) -> Fields:
    """The input's fields under single-word names: x, y and z first, and `label` left free.

    Normals and colours get their standard names, by which viewers find them.
    """
    given = rows.fields()
    matches = match_field_names(given)
    new_names = {
        matches[name]: name
        for group in FIELD_GROUPS[:3]
        if matches.keys() >= {*group}
        for name in group
    }
    fields = {axis: given.pop(matches[axis]) for axis in "xyz"}
    for name, values in given.items():
        is_label = name.lower() == "label" or name == matches.get("label")
        new_name = new_names.get(name) or re.sub(r"\s+", "_", name.strip()) or "field"
        if is_label and "classification" not in name.lower():
            new_name = "input_label"
        fields[make_unique_name(new_name, fields)] = values
    return fields
