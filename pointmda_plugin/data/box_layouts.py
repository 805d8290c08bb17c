"""The directory layouts of OpenPCDet's custom data sets and of VoteNet's SUN RGB-D."""

import logging
from pathlib import Path

import numpy as np

from ..errors import FileReadError, UserError
from ..formats import find_point_files
from ..formats.box_labels import read_box_labels
from .frames import FrameDataset, Labels
from .split_files import read_name_list

log = logging.getLogger(__name__)

SUNRGBD_CLASSES = (
    *("bed", "table", "sofa", "chair", "toilet"),
    *("desk", "dresser", "night_stand", "bookshelf", "bathtub"),
)


class BoxFolder(FrameDataset):
    """`points/<id>.npy`, `labels/<id>.txt` and `ImageSets/{train,val,test}.txt`."""

    def list_frames(self, root: Path) -> dict[str, list[Path]]:
        if not all((root / name).is_dir() for name in ("points", "labels", "ImageSets")):
            raise UserError(f"{root} must hold the directories points, labels and ImageSets.")
        by_id = {path.stem: path for path in find_point_files(root / "points")}
        by_id |= {path.name: path for path in by_id.values()}
        paths: dict[str, list[Path]] = {}
        for split in ("train", "val", "test"):
            list_path = root / "ImageSets" / f"{split}.txt"
            for number, name in (
                read_name_list(list_path) if split == "train" or list_path.exists() else ()
            ):
                if name not in by_id:
                    raise UserError(
                        f"{list_path}, line {number}: {root / 'points'} has no frame '{name}'."
                    )
                paths.setdefault(split, []).append(by_id[name])
        # OpenPCDet's test frames usually have no labels; `val` is then the test set.
        if not any(self.get_label_path(path).exists() for path in paths.get("test", ())):
            paths["test"] = paths.pop("val", [])
        if not (paths["test"] and paths.get("train")):
            raise UserError(
                f"{root / 'ImageSets'} must list frames in train.txt, and in val.txt or test.txt."
            )
        if missing := [p for p in paths.get(self.split, ()) if not self.get_label_path(p).exists()]:
            log.warning(
                "%d frames, such as %s, have no label file and so no boxes.",
                len(missing),
                missing[0],
            )
        return paths

    def get_label_path(self, path: Path) -> Path:
        root = next(parent for parent in path.parents if parent.name == "points").parent
        return root / "labels" / f"{path.stem}.txt"

    def read_labels(self, label_path: Path) -> Labels:
        return read_box_labels(label_path)


class SUNRGBD(FrameDataset):
    """`<name>_train` and `<name>_val`, with `<id>_pc.npz` and `<id>_bbox.npy`. `val` is the test set."""

    def list_frames(self, root: Path) -> dict[str, list[Path]]:
        paths = {}
        for split, suffix in (("train", "train"), ("test", "val")):
            directories = sorted(root.glob(f"*_{suffix}/"))
            if len(directories) != 1 or not (files := sorted(directories[0].glob("*_pc.npz"))):
                raise UserError(
                    f"{root} must hold one directory whose name ends in _{suffix}, with the <id>_pc.npz "
                    f"and <id>_bbox.npy files that VoteNet prepares; found {len(directories)}."
                )
            if missing := next(
                (p for p in map(self.get_label_path, files) if not p.exists()), None
            ):
                raise UserError(f"There is no file {missing}.")
            paths[split] = files
        return paths

    def get_label_path(self, path: Path) -> Path:
        return path.with_name(path.name.removesuffix("_pc.npz") + "_bbox.npy")

    def read_labels(self, label_path: Path) -> Labels:
        """Its rows have half sizes, a clockwise heading and a class index."""
        try:
            rows = np.load(label_path)
            rows = rows.reshape(len(rows), 8).astype(float)
        except (ValueError, EOFError) as error:
            raise FileReadError(
                f"Cannot read {label_path}: expected an array of shape (boxes, 8)."
            ) from error
        is_valid = np.isfinite(rows).all(1) & np.isin(rows[:, 7], range(len(SUNRGBD_CLASSES)))
        if not (is_valid := is_valid & (rows[:, 3:6] > 0).all(1)).all():
            raise FileReadError(
                f"Cannot read {label_path}: row {is_valid.argmin()} is not a box with a class."
            )
        return rows[:, :7] * [1, 1, 1, 2, 2, 2, -1], [SUNRGBD_CLASSES[int(i)] for i in rows[:, 7]]
