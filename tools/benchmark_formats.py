"""Times `read_points` on generated files, beside each format's fastest other Python reader.

    pip install pyarrow pyvista-miniply pyvista-stl rapidobj
    python tools/benchmark_formats.py [NAME ...]

Each read runs in a fresh process, after a small file has loaded the reader's imports. The figures
are the lower CPU time of two reads, over all threads, and the growth of the peak memory. Linux only.
"""

import importlib
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pointmda_plugin.formats import Cloud, LabelledPoints, read_points, write_labels

POINT_COUNTS = (300_000, 3_000_000)
load: Callable[[str], Any] = importlib.import_module


def _read_with_pyarrow(path: str, separator: str) -> Any:
    csv = load("pyarrow.csv")
    options = csv.ReadOptions(autogenerate_column_names=separator == " ")
    return csv.read_csv(path, options, csv.ParseOptions(delimiter=separator))


PEERS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "points.xyz": ("pyarrow", lambda path: _read_with_pyarrow(path, " ")),
    "points.csv": ("pyarrow", lambda path: _read_with_pyarrow(path, ",")),
    "points.ply": ("pyvista-miniply", lambda path: load("pyvista_miniply").read(path)),
    "text.ply": ("pyvista-miniply", lambda path: load("pyvista_miniply").read(path)),
    "points.pcd": ("pypcd4", lambda path: load("pypcd4").PointCloud.from_path(path).numpy()),
    "compressed.pcd": ("pypcd4", lambda path: load("pypcd4").PointCloud.from_path(path).numpy()),
    "points.las": ("laspy", lambda path: load("laspy").read(path).xyz),
    "points.laz": ("laspy", lambda path: load("laspy").read(path).xyz),
    "points.e57": ("pye57", lambda path: load("pye57").E57(path).read_scan_raw(0)),
    "points.npy": ("numpy", np.load),
    "points.npz": ("numpy", lambda path: np.load(path)["pos"]),
    "points.h5": ("h5py", lambda path: load("h5py").File(path)["pos"][:]),
    "points.bin": ("numpy", lambda path: np.fromfile(path, "f4")),
    "mesh.ply": ("pyvista-miniply", lambda path: load("pyvista_miniply").read(path)),
    "mesh.obj": ("rapidobj", lambda path: load("rapidobj").parse_obj(path)),
    "mesh.off": ("trimesh", lambda path: load("trimesh").load(path, process=False)),
    "mesh.stl": ("pyvista-stl", lambda path: load("pyvista_stl").read(path)),
    "mesh.glb": ("trimesh", lambda path: load("trimesh").load(path, process=False)),
}


def _write_rows(file: Any, pattern: str, table: Any) -> None:
    for chunk in np.array_split(table, len(table) // 100_000 + 1):
        file.write(pattern * len(chunk) % tuple(chunk.ravel().tolist()))


def write_file(path: Path, count: int) -> None:
    """A jittered grid. As a mesh it has two triangles a vertex; as STL, three vertices a triangle."""
    grid = np.arange(count).reshape(-1, 100)
    pos = np.c_[grid.ravel() // 100, grid.ravel() % 100, np.zeros(count)] / 10
    pos = (pos + np.random.default_rng(0).uniform(0, 0.05, pos.shape)).round(3)
    faces = (grid[:-1, :-1].reshape(-1, 1, 1) + np.array([[0, 100, 1], [1, 100, 101]])).reshape(
        -1, 3
    )
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    texts = {
        "points.xyz": ("", "%.3f %.3f %.3f\n", ""),
        "points.csv": ("x,y,z\n", "%.3f,%.3f,%.3f\n", ""),
        "text.ply": (
            f"ply\nformat ascii 1.0\nelement vertex {count}\n{properties}end_header\n",
            "%.3f %.3f %.3f\n",
            "",
        ),
        "mesh.obj": ("", "v %.3f %.3f %.3f\n", "f %d %d %d\n"),
        "mesh.off": (f"OFF\n{count} {len(faces)} 0\n", "%.3f %.3f %.3f\n", "3 %d %d %d\n"),
    }
    if path.name in texts:
        header, vertex_pattern, face_pattern = texts[path.name]
        with path.open("w") as file:
            file.write(header)
            _write_rows(file, vertex_pattern, pos)
            if face_pattern:
                _write_rows(file, face_pattern, faces + (path.suffix == ".obj"))
    elif path.stem == "mesh":
        faces = faces[: count // 3 if path.suffix == ".stl" else None]
        load("trimesh").Trimesh(pos, faces, process=False).export(path)
    elif path.suffix == ".pcd":
        encodings = load("pypcd4").Encoding
        encoding = encodings.BINARY if path.stem == "points" else encodings.BINARY_COMPRESSED
        load("pypcd4").PointCloud.from_xyz_points(np.float32(pos)).save(path, encoding)
    elif path.suffix == ".e57":
        with load("pye57").E57(str(path), "w") as file:
            file.write_scan_raw({f"cartesian{a}": pos[:, i].copy() for i, a in enumerate("XYZ")})
    elif path.suffix == ".h5":
        with load("h5py").File(path, "w") as file:
            file["pos"] = pos
    elif path.suffix == ".npy":
        np.save(path, pos)
    elif path.suffix == ".npz":
        np.savez(path, pos=pos)
    elif path.suffix == ".bin":
        np.c_[pos, np.zeros(count)].astype("f4").tofile(path)
    else:
        write_labels(path, LabelledPoints(np.full(count, 2), {2: "ground"}, Cloud(pos).rows))


def _get_peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure_read(reader: str, small_path: str, path: str) -> None:
    read = read_points if reader == "ours" else PEERS[Path(path).name][1]
    read(small_path)
    baseline, durations = _get_peak_megabytes(), []
    for _ in range(2):
        start = time.process_time()
        read(path)
        durations.append(time.process_time() - start)
    print(f"{min(durations):.3f} s, {_get_peak_megabytes() - baseline:.0f} MB")


def main(names: list[str]) -> None:
    for name in names or PEERS:
        with tempfile.TemporaryDirectory() as directory:
            small_path, path = Path(directory, "small", name), Path(directory, name)
            small_path.parent.mkdir()
            write_file(small_path, 300)
            cells = []
            for count in POINT_COUNTS:
                write_file(path, count)
                for reader in ("ours", "peer"):
                    command = [
                        sys.executable,
                        __file__,
                        "--read",
                        reader,
                        str(small_path),
                        str(path),
                    ]
                    cells.append(subprocess.check_output(command, text=True).strip())
        print(f"| {name} | {' | '.join([*cells[::2], PEERS[name][0], *cells[1::2]])} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--read"]:
        measure_read(*sys.argv[2:])
    else:
        main(sys.argv[1:])
