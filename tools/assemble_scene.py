"""Join objects that share one frame, stored as <class>/<files>, into one labelled scene."""

import argparse
from pathlib import Path

import numpy as np

from pointmda_plugin.formats import find_point_files, read_points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objects", type=Path)
    parser.add_argument("out", type=Path, help="a new directory, for scene.npy and classes.txt")
    args = parser.parse_args()
    classes = sorted(directory for directory in args.objects.iterdir() if directory.is_dir())
    tables = [
        np.insert(read_points(path).pos, 3, label, axis=1)
        for label, directory in enumerate(classes)
        for path in find_point_files(directory)
    ]
    args.out.mkdir(parents=True)
    np.save(args.out / "scene.npy", np.concatenate(tables))
    (args.out / "classes.txt").write_text("".join(f"{directory.name}\n" for directory in classes))


if __name__ == "__main__":
    main()
