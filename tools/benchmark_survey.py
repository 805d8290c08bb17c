"""Scores a scene model on altered copies of labelled LAS tiles, or builds one large tile from them."""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import pyproj

from pointmda_plugin import Segmenter
from pointmda_plugin.errors import UserError
from pointmda_plugin.formats import find_point_files

_FOOT = 1200 / 3937
_FIELDS = ("classification", "intensity", "return_number", "number_of_returns")


def copy_tile(
    las: Any, pos: Any = None, rows: Any = slice(None), crs: Any = None, **fields: Any
) -> Any:
    """The points `rows`, with other positions or fields."""
    pos = las.xyz[rows] if pos is None else pos
    result = laspy.create(point_format=6, file_version="1.4")
    result.header.offsets = np.round(pos.min(0), 2)
    result.header.scales = 10 ** np.floor(np.log10(np.ptp(pos, axis=0) / 1e6))
    if crs := crs or las.header.parse_crs():
        result.header.add_crs(pyproj.CRS(crs))
    result.x, result.y, result.z = pos.T
    for name in _FIELDS:
        result[name] = fields.get(name, np.array(las[name])[rows])
    return result


def add_low_noise(las: Any) -> Any:
    """The added points have class 0, so nothing marks them as noise."""
    rng, count = np.random.default_rng(0), len(las.points)
    pos = las.xyz[rows := np.r_[:count, rng.integers(count, size=12)]]
    pos[count:, 2] = np.percentile(pos[:, 2], 1) - rng.uniform(4, 60, 12)
    return copy_tile(las, pos, rows, classification=np.r_[las.classification, [0] * 12])


def convert_to_degrees(las: Any) -> Any:
    transformer = pyproj.Transformer.from_crs(las.header.parse_crs() or 3857, 4326, always_xy=True)
    return copy_tile(las, np.c_[*transformer.transform(*las.xyz.T[:2]), las.z], crs=4326)


def add_roof(las: Any, width: float) -> Any:
    """Copies of the tile in a 3 x 3 grid, under a flat roof 8 m high with the tile's roof intensity."""
    size, count = np.ptp(las.xyz, axis=0) * [1, 1, 0], len(las.points)
    pos = np.concatenate([las.xyz + size * [i - 1, j - 1, 0] for i, j in np.ndindex(3, 3)])
    rows, labels = np.tile(np.arange(count), 9), np.array(las.classification)
    is_outside = (abs(pos - (las.header.mins + las.header.maxs) / 2)[:, :2] > width / 2).any(1)
    rng, roof_count = np.random.default_rng(0), int((~is_outside).sum() * 0.8)
    roof = (las.header.mins + las.header.maxs) / 2 + rng.uniform(-0.5, 0.5, (roof_count, 3)) * width
    roof[:, 2] = np.median(las.xyz[labels == 2, 2]) + rng.normal(8, 0.02, roof_count)
    rows = np.r_[
        rows[is_outside],
        rng.choice(np.flatnonzero((labels == 6) & (las.number_of_returns == 1)), roof_count),
    ]
    return copy_tile(las, np.r_[pos[is_outside], roof], rows), roof_count


VARIANTS: dict[str, Callable[[Any], Any]] = {
    "As delivered": lambda las: las,
    "12 noise points 4 to 60 m below the ground": add_low_noise,
    "On a 25% slope": lambda las: copy_tile(
        las, las.xyz + np.outer(las.x - las.x.min(), [0, 0, 0.25])
    ),
    "In US survey feet": lambda las: copy_tile(
        las, (las.xyz - las.header.mins) / _FOOT + [1e6, 2e5, 0], crs=2263
    ),
    "In degrees": convert_to_degrees,
    "With y up": lambda las: copy_tile(las, (las.xyz - las.header.mins)[:, [1, 2, 0]]),
    "A third of the points": lambda las: copy_tile(
        las, rows=np.random.default_rng(0).random(len(las.points)) < 1 / 3
    ),
    "8-bit intensity": lambda las: copy_tile(
        las, intensity=las.intensity // (1 + las.intensity.max() // 255)
    ),
    "No intensity or returns": lambda las: copy_tile(
        las, **dict.fromkeys(_FIELDS[1:], np.ones(len(las.points), "u1"))
    ),
}


def score_variants(checkpoint: Path, path: Path, has_roofs: bool) -> dict[str, Any]:
    segmenter, las, results = Segmenter(checkpoint), laspy.read(path), dict[str, Any]()

    def label(tile: Any) -> Any:
        with tempfile.TemporaryDirectory() as directory:
            tile.write(tile_path := Path(directory, "tile.las"))
            return segmenter.label(tile_path)

    for name, alter in VARIANTS.items():
        try:
            results[name] = label(alter(las)).scores["miou"]
        except UserError:
            results[name] = None
    rows = np.delete(np.arange(len(las.points)), las.xyz[:, 0].argmin())
    changed = label(copy_tile(las, rows=rows)).labels != label(copy_tile(las)).labels[rows]
    results = {"miou": results, "changed_by_deleting_a_point": 100 * changed.mean()}
    for width in (60, 100) if has_roofs else ():
        tile, roof_count = add_roof(las, width)
        results[f"roof_{width}_m_as_building"] = (
            100 * (label(tile).labels[-roof_count:] == 6).mean()
        )
    return results


def write_large_tile(directory: Path, output: Path, point_count: float) -> None:
    """Copies of all the adjoining tiles under `directory`, side by side."""
    tiles = [laspy.read(path) for path in find_point_files(directory) if path.suffix == ".laz"]
    points, header = np.concatenate([tile.points.array for tile in tiles]), tiles[0].header
    copy_count = round(point_count / len(points))
    with laspy.open(output, "w", header=header) as writer:
        for index in range(copy_count):
            shifted = points.copy()
            for name, step in zip("XY", divmod(index, int(copy_count**0.5) + 1), strict=True):
                shifted[name] += step * np.ptp(points[name])
            writer.write_points(laspy.PackedPointRecord(shifted, header.point_format))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    score, tile = commands.add_parser("score"), commands.add_parser("tile")
    score.add_argument("checkpoint", type=Path)
    score.add_argument("files", type=Path, nargs="+")
    score.add_argument("--roofs", action="store_true", help="also add large flat roofs, of class 6")
    tile.add_argument("directory", type=Path)
    tile.add_argument("output", type=Path)
    tile.add_argument("--points", type=float, default=30e6)
    if (args := parser.parse_args()).command == "tile":
        write_large_tile(args.directory, args.output, args.points)
    else:
        results = {
            path.name: score_variants(args.checkpoint, path, args.roofs) for path in args.files
        }
        print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
