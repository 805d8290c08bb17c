"""The byte layout of LAS and LAZ: header, variable-length records (VLRs) and point records.

laspy decodes the header and the standard dimensions, and lazrs compresses. VLRs stay bytes here,
since laspy rewrites those that it knows, fails on non-ASCII text, and trusts their count.
"""

import io
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import laspy
import lazrs
import numpy as np

from ..geometry.arrays import Array
from .cloud import check_not_truncated, check_point_count

SPEC_USER_ID = b"LASF_Spec"
MAX_VLR_SIZE = 65535
_LASZIP_KEY = (b"laszip encoded", 22204)
_WAVEFORM_KEY = (SPEC_USER_ID, 65535)
_VLR_HEADER, _EVLR_HEADER = struct.Struct("<2x16sHH32s"), struct.Struct("<2x16sHQ32s")
# Header size, offset of the points, VLR count, point format, record size, legacy point count.
_LAYOUT, _LAYOUT_OFFSET = struct.Struct("<HIIBHI"), 94
_LAYER_COUNTS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}  # by point format; each extra byte adds one
_MIN_HEADER_SIZE = 227
_MAX_RECORD_COUNT = 100_000
_CHUNK_SIZE = 2**25  # bytes of point records


class Record(NamedTuple):
    """A VLR or an extended VLR."""

    user_id: bytes
    record_id: int
    description: bytes
    payload: bytes | memoryview

    @property
    def key(self) -> tuple[bytes, int]:
        return self.user_id, self.record_id


@dataclass
class Container:
    """Everything in a file but its points."""

    header: Any  # laspy's, without VLRs and extra dimensions
    record_size: int
    vlrs: list[Record] = field(default_factory=list)
    evlrs: list[Record] = field(default_factory=list)
    user_bytes: bytes = b""  # between the VLRs and the points

    def find_payloads(self, key: tuple[bytes, int]) -> list[bytes]:
        return [bytes(record.payload) for record in self.vlrs + self.evlrs if record.key == key]

    def remove_records(self, *keys: tuple[bytes, int]) -> None:
        self.vlrs = [record for record in self.vlrs if record.key not in keys]
        self.evlrs = [record for record in self.evlrs if record.key not in keys]

    def view_points(self, records: Array) -> Any:
        """The standard dimensions of (N, record_size) bytes, as laspy's writable view."""
        point_format = self.header.point_format
        view: Array = np.ndarray(
            len(records), point_format.dtype(), records, 0, records.strides[:1]
        )
        return laspy.PackedPointRecord(view, point_format)


def _parse_records(
    content: memoryview, offset: int, count: int, layout: struct.Struct
) -> tuple[list[Record], int]:
    """Up to `count` records that lie wholly within `content`, and the offset after them."""
    records: list[Record] = []
    while len(records) < min(count, _MAX_RECORD_COUNT) and offset + layout.size <= len(content):
        user_id, record_id, size, description = layout.unpack_from(content, offset)
        if (end := offset + layout.size + size) > len(content):
            break
        payload = content[end - size : end]
        records.append(Record(user_id.partition(b"\0")[0], record_id, description, payload))
        offset = end
    return records, offset


@contextmanager
def _convert_panics() -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # a Rust panic is no Exception, and its class has no import path
        if type(error).__name__ != "PanicException":
            raise
        raise ValueError(f"its compressed points are damaged ({error})") from error


class Reader:
    """Validates a file's header against its size and the limits, then reads it in chunks."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, path.stat().st_size
        content = self._map_bytes(0, 2**16)
        if content[:4] != b"LASF" or len(content) < _MIN_HEADER_SIZE:
            raise ValueError("it is damaged or truncated: it has no LAS header")
        header_size, self._offset, vlr_count, *layout = _LAYOUT.unpack_from(content, _LAYOUT_OFFSET)
        if not _MIN_HEADER_SIZE <= header_size <= self._offset <= self._size:
            raise ValueError(f"it is damaged or truncated: its points begin at byte {self._offset}")
        bare_header = bytearray(content[:header_size])
        _LAYOUT.pack_into(bare_header, _LAYOUT_OFFSET, header_size, header_size, 0, *layout)
        is_version_1_0 = bare_header[25] == 0
        bare_header[25] = bare_header[25] or 2  # laspy cannot write 1.0, whose layout 1.2 keeps
        header = laspy.LasHeader.read_from(io.BytesIO(bare_header))
        header.point_format.dimensions = list(header.point_format.standard_dimensions)
        _, record_size, legacy_count = layout
        self.point_count: int = header.point_count or legacy_count
        check_point_count(self.point_count)

        content = self._map_bytes(0, self._offset)
        vlrs, end = _parse_records(content, header_size, vlr_count, _VLR_HEADER)
        user_bytes = b"" if is_version_1_0 else bytes(content[end:])
        self.container = Container(header, record_size, vlrs, user_bytes=user_bytes)
        self.omitted = [f"{vlr_count - len(vlrs):,} damaged VLRs"] * (len(vlrs) < vlr_count)
        self._read_evlrs()
        self._laszip = self.container.find_payloads(_LASZIP_KEY)
        # These describe the input's own compression, and COPC's index its byte offsets.
        self.container.remove_records(_LASZIP_KEY, (b"copc", 1), (b"copc", 1000), (b"LAStools", 30))
        self._is_compressed: bool = header.are_points_compressed
        if not self._is_compressed:
            points_end = header.start_of_first_evlr if self.container.evlrs else 0
            stored_size = (points_end or self._size) - self._offset
            check_not_truncated(stored_size // record_size, self.point_count)
        elif self.point_count:
            with _convert_panics():
                self._check_chunk_table()

    def _map_bytes(self, offset: int, size: int) -> memoryview:
        """Map up to `size` bytes, so that large records such as waveforms are never loaded."""
        size = min(size, self._size - offset)
        return (
            np.memmap(self._path, np.uint8, "r", offset, size).data if size > 0 else memoryview(b"")
        )

    def _read_evlrs(self) -> None:
        header = self.container.header
        spans = [(header.start_of_first_evlr, header.number_of_evlrs)]
        if header.global_encoding.waveform_data_packets_internal:
            spans.append((header.start_of_waveform_data_packet_record, 1))
        for offset, count in spans:
            if _WAVEFORM_KEY not in (record.key for record in self.container.evlrs):
                content = self._map_bytes(
                    offset, self._size if count and offset > self._offset else 0
                )
                records, _ = _parse_records(content, 0, count, _EVLR_HEADER)
                self.container.evlrs += records
                self.omitted += ["damaged extended VLRs or waveforms"] * (len(records) < count)

    @cached_property
    def _laz_vlr(self) -> Any:
        if not self._laszip:
            raise ValueError("it is damaged: its points are compressed, but it has no LASzip VLR")
        return lazrs.LazVlr(self._laszip[0])

    @property
    def _is_chunked(self) -> bool:
        return self._laszip[0][0] != 1  # compressor 1 writes one stream

    def _check_chunk_table(self) -> None:
        """lazrs allocates whatever the table declares, and aborts the process if it cannot."""
        is_layered = self.container.header.point_format.id in _LAYER_COUNTS
        if self._laz_vlr.item_size() != self.container.record_size or (
            is_layered and not self._is_chunked
        ):
            raise ValueError("it is damaged: its LASzip VLR and its header disagree")
        self._largest_chunk = self.point_count
        if not self._is_chunked:
            return
        (table_offset,) = struct.unpack("<q", self._map_bytes(self._offset, 8))
        if table_offset == -1:  # written to a stream
            (table_offset,) = struct.unpack("<q", self._map_bytes(self._size - 8, 8))
        check_not_truncated(self._size, table_offset + 8, "bytes")
        stored_size = table_offset - self._offset
        if (
            stored_size < 0
            or struct.unpack("<I", self._map_bytes(table_offset + 4, 4))[0] > stored_size
        ):
            raise ValueError("its LAZ chunk table is damaged")
        with self._path.open("rb") as file:
            file.seek(self._offset)
            table = lazrs.read_chunk_table(file, self._laz_vlr)
        check_not_truncated(stored_size, sum(size for _, size in table), "compressed bytes")
        check_not_truncated(sum(count for count, _ in table), self.point_count)
        self._largest_chunk = max(count for count, _ in table)
        self._check_layer_sizes([size for _, size in table])

    def _check_layer_sizes(self, chunk_sizes: list[int]) -> None:
        """From format 6 on, a chunk holds a raw point, a count, the layers' sizes and the layers."""
        point_format, record_size = self.container.header.point_format, self.container.record_size
        if point_format.id not in _LAYER_COUNTS:
            return
        layer_count = _LAYER_COUNTS[point_format.id] + record_size - point_format.size
        offset = self._offset + 8
        with self._path.open("rb") as file:
            for chunk_size in filter(None, chunk_sizes):
                file.seek(offset + record_size + 4)
                if sum(struct.unpack(f"<{layer_count}I", file.read(4 * layer_count))) > chunk_size:
                    raise ValueError(f"its compressed chunk at byte {offset} is damaged")
                offset += chunk_size

    def read_chunks(self) -> Iterator[tuple[slice, Array]]:
        """Yield ranges of rows with their (N, record_size) bytes."""
        record_size = self.container.record_size
        step = _CHUNK_SIZE // record_size
        with self._path.open("rb") as file, _convert_panics():
            file.seek(self._offset)
            read_into: Any = file.readinto
            if self._is_compressed and self.point_count:
                # The parallel decompressor buffers whole chunks.
                is_parallel = self._is_chunked and self._largest_chunk <= step
                create = lazrs.ParLasZipDecompressor if is_parallel else lazrs.LasZipDecompressor
                read_into = create(file, self._laszip[0]).decompress_many
            for start in range(0, self.point_count, step):
                records = np.empty((min(step, self.point_count - start), record_size), np.uint8)
                read_into(records.reshape(-1))
                yield slice(start, start + len(records)), records


def _write_header(file: BinaryIO, container: Container, vlrs: list[Record]) -> None:
    if any(len(record.payload) > MAX_VLR_SIZE for record in vlrs):
        raise ValueError(f"a VLR would exceed {MAX_VLR_SIZE:,} bytes. Use --format ply")
    packed = (_pack_record_header(record, _VLR_HEADER) + record.payload for record in vlrs)
    container.header.extra_vlr_bytes = b"".join(packed) + container.user_bytes
    container.header.write_to(stream := io.BytesIO(), encoding_errors="ignore")
    content = stream.getbuffer()
    header_size, offset, _, point_format, _, count = _LAYOUT.unpack_from(content, _LAYOUT_OFFSET)
    layout = header_size, offset, len(vlrs), point_format, container.record_size, count
    _LAYOUT.pack_into(content, _LAYOUT_OFFSET, *layout)
    file.seek(0)
    file.write(content)


def _pack_record_header(record: Record, layout: struct.Struct) -> bytes:
    return layout.pack(record.user_id, record.record_id, len(record.payload), record.description)


def write_container(path: Path, container: Container, chunks: Iterable[Array]) -> None:
    """Write (N, record_size) chunks of bytes, compressed if the suffix is `.laz`.

    The VLRs are written again after the last chunk, so their payloads may be updated in place.
    """
    header, vlrs = container.header, list(container.vlrs)
    header.are_points_compressed = path.suffix.lower() == ".laz"
    if header.are_points_compressed:
        extra_size = container.record_size - header.point_format.size
        laz_vlr = lazrs.LazVlr.new_for_compression(header.point_format.id, extra_size)
        vlrs.append(Record(*_LASZIP_KEY, b"", laz_vlr.record_data()))
    header.partial_reset()
    header.start_of_waveform_data_packet_record = 0
    header.global_encoding.waveform_data_packets_internal = False
    with path.open("wb") as file:
        _write_header(file, container, vlrs)
        compressor = (
            lazrs.ParLasZipCompressor(file, laz_vlr) if header.are_points_compressed else None
        )
        for records in chunks:
            header.grow(container.view_points(records))
            (compressor.compress_many if compressor else file.write)(records.reshape(-1).data)
        if compressor:
            compressor.done()
        header.number_of_evlrs = len(container.evlrs)
        header.start_of_first_evlr = file.seek(0, io.SEEK_END) * bool(container.evlrs)
        for record in container.evlrs:
            if record.key == _WAVEFORM_KEY:  # the points' offsets count from its start
                header.start_of_waveform_data_packet_record = file.tell()
                header.global_encoding.waveform_data_packets_internal = True
            file.write(_pack_record_header(record, _EVLR_HEADER))
            file.write(record.payload)
        _write_header(file, container, vlrs)
