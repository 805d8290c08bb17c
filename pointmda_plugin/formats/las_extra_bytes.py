"""The extra dimensions of LAS point records, and their descriptors."""

from typing import Any, NamedTuple

import numpy as np

from ..geometry.arrays import Array
from .las_container import SPEC_USER_ID, Container, Record
from .names import make_unique_name

_KEY = (SPEC_USER_ID, 4)
_DESCRIPTOR = np.dtype(
    [
        *[
            ("reserved", "<u2"),
            ("type", "u1"),
            ("options", "u1"),
            ("name", "S32"),
            ("unused", "<u4"),
        ],
        *[(name, "<u8", 3) for name in ("no_data", "minimum", "maximum")],
        *[("scale", "<f8", 3), ("offset", "<f8", 3), ("description", "S32")],
    ]
)
_OPTION_BITS = {"no_data": 1, "minimum": 2, "maximum": 4, "scale": 8, "offset": 16}
# Types 1 to 10; 11 to 30 are their pairs and triples. Type 0 is `options` bytes without meaning.
_TYPE_CODES = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")
_MAX_NAME_SIZE = 28  # leaves room for a number and a terminator
_MAX_UNTYPED_SIZE = 7  # laspy takes a larger size's bits for a scale or an offset


class Dimension(NamedTuple):
    descriptor: Any  # one item of a _DESCRIPTOR array, which it writes through to
    start: int  # offset within a record's extra bytes

    @property
    def name(self) -> str:
        return str(self.descriptor["name"].partition(b"\0")[0].decode("utf-8", "replace").strip())

    @property
    def is_typed(self) -> bool:
        return bool(self.descriptor["type"])

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<" + _TYPE_CODES[(int(self.descriptor["type"]) - 1) % 10 * self.is_typed])

    @property
    def width(self) -> int:
        type_number, options = int(self.descriptor["type"]), int(self.descriptor["options"])
        return (type_number + 9) // 10 if self.is_typed else options

    @property
    def end(self) -> int:
        return self.start + self.width * self.dtype.itemsize

    def get_option(self, name: str) -> Array | None:
        """A writable (width,) view of the option's values, if the descriptor sets it."""
        if not self.is_typed or not self.descriptor["options"] & _OPTION_BITS[name]:
            return None
        kind = "f" if name in ("scale", "offset") else self.dtype.kind
        return np.asarray(self.descriptor[name]).view(f"<{kind}8")[: self.width]

    def view(self, extra_bytes: Array) -> Array:
        """The stored (N, width) values within (N, K) bytes."""
        return extra_bytes[:, self.start : self.end].view(self.dtype)

    def _find_missing(self, values: Array) -> Array:
        if (no_data := self.get_option("no_data")) is None:
            return np.zeros(values.shape, bool)
        with np.errstate(over="ignore"):  # it is stored in 64 bits
            return np.asarray(values == no_data.astype(self.dtype))

    def decode(self, extra_bytes: Array) -> Array:
        """The (N, width) values, scaled and offset; NaN for `no_data`, except in 64-bit integers."""
        stored = values = self.view(extra_bytes)
        if (scale := self.get_option("scale")) is not None:
            values = values * scale
        if (offset := self.get_option("offset")) is not None:
            values = values + offset
        if self.get_option("no_data") is None or values.dtype.str[1:] in ("u8", "i8"):
            return values
        return np.where(self._find_missing(stored), np.nan, values)

    def update_range(self, extra_bytes: Array, ranges: dict[tuple[int, int], list[Any]]) -> None:
        """Set the declared minimum and maximum. `ranges` accumulates them over chunks."""
        values = self.view(extra_bytes)
        options = [self.get_option(name) for name in ("minimum", "maximum")]
        is_valid = ~self._find_missing(values) & ~np.isnan(values)
        for index in range(self.width * any(option is not None for option in options)):
            if len(valid := values[is_valid[:, index], index]):
                bounds = [valid.min(), valid.max(), *ranges.get((self.start, index), ())]
                bounds = ranges[self.start, index] = [min(bounds), max(bounds)]
                for option, bound in zip(options, bounds, strict=True):
                    if option is not None:
                        option[index] = bound


def _list_dimensions(payload: bytes | memoryview, start: int = 0) -> list[Dimension]:
    dimensions = []
    for descriptor in np.frombuffer(payload, _DESCRIPTOR, len(payload) // _DESCRIPTOR.itemsize):
        dimensions.append(Dimension(descriptor, start))
        start = dimensions[-1].end
    return dimensions


def read_dimensions(container: Container) -> tuple[list[Dimension], list[str]]:
    """The dimensions of each extra-bytes VLR in turn, and a note of those that do not fit."""
    extra_size = container.record_size - container.header.point_format.size
    dimensions: list[Dimension] = []
    omitted = []
    for payload in dict.fromkeys(container.find_payloads(_KEY)):  # some writers repeat the VLR
        own = _list_dimensions(payload, dimensions[-1].end if dimensions else 0)
        if all(d.end <= extra_size and d.descriptor["type"] <= 30 for d in own):
            dimensions += own
        else:
            names = ", ".join(dimension.name for dimension in own)
            omitted.append(f"an extra-bytes VLR that does not fit the point records ({names})")
    return dimensions, omitted


def _create_descriptor(
    name: str, existing_names: set[str], type_number: int, options: int
) -> bytes:
    short_name = name.encode(errors="replace")[:_MAX_NAME_SIZE].decode(errors="ignore")
    existing_names.add(unique_name := make_unique_name(short_name, existing_names))
    descriptor = np.zeros(1, _DESCRIPTOR)
    descriptor[["name", "type", "options"]] = unique_name.encode(), type_number, options
    return descriptor.tobytes()


def append_dimensions(container: Container, dtypes: dict[str, np.dtype[Any]]) -> list[Dimension]:
    """Extend the records, and put every descriptor into one VLR.

    Returns all dimensions, with the new ones last. Their descriptors are views of that VLR.
    """
    standard_size = container.header.point_format.size
    existing, _ = read_dimensions(container)
    names = {d.name for d in existing} | {*container.header.point_format.dimension_names}
    payload = bytearray().join(dimension.descriptor.tobytes() for dimension in existing)
    described_size = standard_size + (existing[-1].end if existing else 0)
    for start in range(described_size, container.record_size, _MAX_UNTYPED_SIZE):
        size = min(_MAX_UNTYPED_SIZE, container.record_size - start)
        payload += _create_descriptor("undocumented", names, 0, size)
    for name, dtype in dtypes.items():
        code = (
            dtype.str[1:] if dtype.str[1:] in _TYPE_CODES else "u1" if dtype.kind == "b" else "f8"
        )
        options = _OPTION_BITS["minimum"] | _OPTION_BITS["maximum"]
        payload += _create_descriptor(name, names, _TYPE_CODES.index(code) + 1, options)
    container.remove_records(_KEY)
    if not payload:
        return []
    container.vlrs.append(Record(*_KEY, b"Extra Bytes", memoryview(payload)))
    dimensions = _list_dimensions(memoryview(payload))
    container.record_size = standard_size + dimensions[-1].end
    return dimensions
