import io
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from pointmda_plugin import formats

COUNT = 100_000_001
# Prints the error for each file, with 200 MB of address space to spare.
READ_UNDER_CAP = """
import resource, sys, h5py, laspy, psutil, trimesh
from pointmda_plugin.formats import read_points
limit = psutil.Process().memory_info().vms + 200 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for name in sys.argv[1:]:
    try:
        read_points(name)
    except ValueError as error:
        print(error)
assert "torch" not in sys.modules
"""


def write_oversized_files():
    """Headers that declare more than the limit, in sparse files of the declared size."""
    shape = {"descr": "<f4", "fortran_order": False, "shape": (COUNT, 3)}
    np.lib.format.write_array_header_1_0(npy_header := io.BytesIO(), shape)
    las = bytearray((Path(__file__).parent / "awkward" / "version_1_0.las").read_bytes())
    struct.pack_into("<I", las, 107, COUNT)
    document = b'{"accessors": [{"count": 700000000, "bufferView": 0}]}'
    headers = {
        "a.npy": npy_header.getvalue(),
        "a.las": las,
        "a.ply": f"ply\nformat ascii 1.0\nelement vertex {COUNT}\nend_header\n".encode(),
        "a.pcd": f"FIELDS x y z\nPOINTS {COUNT}\nDATA binary\n".encode(),
        "a.stl": bytes(80) + struct.pack("<I", COUNT // 3 + 1),
        "a.glb": b"glTF" + struct.pack("<4I", 2, 20, len(document), 0) + document,
        "a.bin": b"",
    }
    for name, header in headers.items():
        with open(name, "wb") as file:
            file.write(header)
            file.truncate(32 * COUNT)
    Path("a.off").write_text(f"OFF\n{COUNT} 0 0\n")
    Path("a.pts").write_text(f"{COUNT}\n1 2 3\n")
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("pos.npy", npy_header.getvalue())
    with h5py.File("a.h5", "w") as file:
        for axis in "xyz":
            file.create_dataset(axis, (COUNT,), "f4", chunks=True)
    return [*headers, "a.off", "a.pts", "a.npz", "a.h5"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and sparse files")
def test_limits_are_checked_from_headers_under_a_memory_cap():
    names = write_oversized_files()
    command = [
        sys.executable,
        "-c",
        READ_UNDER_CAP,
        *map(str, map(Path.absolute, map(Path, names))),
    ]
    root = Path(formats.__file__).parents[2]
    output = subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout
    assert ["over the limit" in line for line in output.splitlines()] == [True] * len(names), output


def test_running_out_of_memory_is_not_reported_as_damage(monkeypatch):
    np.save("a.npy", np.eye(3))
    monkeypatch.setattr(np.lib.format, "read_array", lambda *_, **__: np.empty(2**60, "u1"))
    with pytest.raises(MemoryError):
        formats.read_points("a.npy")
