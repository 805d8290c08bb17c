"""Small generated data sets in their true layouts, and small runs."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import torch

from pointmda_plugin.data.generated import GeneratedShapes
from pointmda_plugin.formats.box_labels import write_box_labels
from pointmda_plugin.geometry.boxes import rotate_about_z
from pointmda_plugin.preprocessing.frames import Frame
from pointmda_plugin.training import run

ROOT = Path(__file__).parents[1]
DEMO = "cfgs/demo/pointmda.yaml"
MAIN = [sys.executable, str(ROOT / "tools/main.py")]
TINY = {
    "dataset.train.shapes_per_class": 4,
    "dataset.test.shapes_per_class": 2,
    "num_points": 64,
    "batch_size": 8,
    "epochs": 2,
    "device": "cpu",
    "precision": "fp32",
    "model.encoder_args.widths": [16, 32, 32],
    "model.encoder_args.neighbours": 8,
    "model.encoder_args.embed_dim": 32,
    "model.cls_args.mlps": [32],
}


def format_overrides(overrides):
    return [f"{key}={value}" for key, value in overrides.items()]


def run_demo(directory, **overrides):
    return run(DEMO, TINY | {"run_dir": str(directory)} | overrides)


def run_torchrun(*args):
    """torchrun, over gloo on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", *args]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)


def load_weights(path):
    return torch.load(path, weights_only=True)["model"]


def are_weights_equal(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def write_shard(path, labels, points, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["data"] = (
            np.random.default_rng(seed).uniform(-1, 1, (len(labels), points, 3)).astype("f4")
        )
        file["label"] = labels


def write_modelnet(root, shapes=4, points=128):
    directory = root / "modelnet40_ply_hdf5_2048"
    for seed, name in enumerate(("train0", "train1", "test0")):
        labels = (np.arange(shapes, dtype=np.uint8)[:, None] + seed) % 40
        write_shard(directory / f"ply_data_{name}.h5", labels, points, seed)
    return directory


def write_scanobjectnn(root, shapes=4, points=2048):
    for seed, part in enumerate(("training", "test")):
        path = root / f"{part}_objectdataset_augmentedrot_scale75.h5"
        write_shard(path, np.arange(shapes) % 15, points, seed)


def compute_relative_error(value, expected):
    return (
        (value.double() - expected.double()).norm() / expected.double().norm().clamp_min(1e-9)
    ).item()


def write_object_directory(root, layout="{label}/{i}.xyz", per_class=10):
    """Generated spheres and helices as text files, z up, far from the origin."""
    shapes = GeneratedShapes(shapes_per_class=per_class, num_points=90)
    for label in ("sphere", "helix"):
        clouds = shapes.arrays["pos"][shapes.arrays["y"] == shapes.info.classes.index(label)]
        for i, pos in enumerate(clouds):
            split = ("test", "val", "train", "train", "train")[i % 5]
            path = Path(root, layout.format(label=label, i=i, split=split))
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savetxt(path, pos[: 50 + 4 * i, [0, 2, 1]] + np.array([6e5, 5e6, 30]))
    return root


def run_classifier(directory, data, **overrides):
    sizes = {key: value for key, value in TINY.items() if not key.startswith("dataset")}
    paths = {"run_dir": directory, "dataset.common.data_dir": data, "warmup_epochs": 0}
    return run("cfgs/custom/pointmda.yaml", sizes | paths | overrides)


SMALL_SEGMENTER = {
    "model.encoder_args.widths": [16, 32],
    "model.encoder_args.strides": [2, 4],
    "model.encoder_args.levels": [2, 3],
    "model.encoder_args.frequency_scale": 1,
    "model.encoder_args.neighbours": 8,
    "model.decoder_args.decoder_widths": [16, 16],
    "device": "cpu",
    "precision": "fp32",
    "warmup_epochs": 0,
    "epochs": 1,
    "batch_size": 4,
    "num_points": 128,
}


def run_segmenter(kind, directory, data, **overrides):
    paths = {"run_dir": directory, "dataset.common.data_dir": data}
    return run(
        f"cfgs/{kind}/pointmda.yaml",
        SMALL_SEGMENTER | {"steps_per_epoch": None} | paths | overrides,
    )


def write_parts(root, categories=("Mug", "Pin"), shapes=5, points=128):
    """Generated cylinders, z up: label 3 above the middle, and 7 below or, in a Pin, 9."""
    rng = np.random.default_rng(0)
    for category in categories:
        for i in range(shapes):
            angle, z = rng.uniform(0, 2 * np.pi, points), rng.uniform(-1, 1, points)
            labels = np.where(z > 0, 3, 9 if category == "Pin" else 7)
            path = Path(root, category, "train" if i else "test", f"{i}.xyz")
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savetxt(path, np.column_stack([np.cos(angle), np.sin(angle), 2 * z + 50, labels]))
    return root


def generate_scene(seed=0, points=1500):
    """(N,4), far from the origin: ground (2) with posts (6), and some points left at 0."""
    rng = np.random.default_rng(seed)
    pos = rng.uniform(0, 1, (points, 3)) * [20, 10, 0.05]
    post = rng.random(points) < 0.3
    pos[post, :2] = pos[post, :2] // 5 * 5 + rng.normal(2, 0.05, (post.sum(), 2))
    pos[post, 2] = rng.uniform(0.5, 4, post.sum())
    labels = np.where(rng.random(points) < 0.1, 0, np.where(post, 6, 2))
    return np.column_stack([pos + np.array([6e5, 5e6, 30]), labels])


def write_scenes(root, names=("train/a", "train/b", "test/c")):
    for seed, name in enumerate(names):
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        np.save(Path(root, f"{name}.npy"), generate_scene(seed))
    return root


def write_s3dis(root, names=("Area_1_office_1", "Area_2_hall_1", "Area_5_office_1"), points=900):
    Path(root, "raw").mkdir(parents=True)
    for seed, name in enumerate(names):
        rng = np.random.default_rng(seed)
        pos = rng.uniform(0, 1, (points, 3))
        colours = np.column_stack([rng.integers(256, size=(points, 2)), np.full(points, 9)])
        np.save(Path(root, "raw", name), np.column_stack([pos, colours, pos[:, 2] // 0.34]))
    return root


def write_shapenetpart(root, sizes=(300, 200, 300, 100)):
    """Two tables and two skateboards. One of each is for testing, and one of those is short."""
    rng, root = np.random.default_rng(0), Path(root)
    (root / "train_test_split").mkdir(parents=True)
    (root / "synsetoffset2category.txt").write_text("Skateboard\t04225987\nTable\t04379243\n")
    lists = {"train": [], "val": [], "test": []}
    for i, points in enumerate(sizes):
        synset, first = [("04379243", 47), ("04225987", 44)][i // 2]
        (root / synset).mkdir(exist_ok=True)
        table = np.column_stack([rng.normal(size=(points, 6)), first + np.arange(points) % 2])
        np.savetxt(root / synset / f"s{i}.txt", table)
        lists["test" if i % 2 else "train"].append(f"shape_data/{synset}/s{i}")
    for split, names in lists.items():
        (root / f"train_test_split/shuffled_{split}_file_list.json").write_text(json.dumps(names))
    return root


def generate_frame(seed, box_count=2):
    """Level ground, and boxes whose points lie in their upper halves."""
    rng = np.random.default_rng(seed)
    centres = np.array([[8, -4, 0.8], [14, 4, 0.8]])[:box_count] + rng.uniform(
        -1, 1, (box_count, 3)
    ) * [2, 1, 0]
    boxes = np.c_[
        centres, np.tile([4, 1.8, 1.6], (box_count, 1)), rng.uniform(-0.5, 0.5, box_count)
    ]
    parts = [
        rotate_about_z(rng.uniform([-0.49, -0.49, 0], 0.49, (70, 3)) * b[3:6], b[6]) + b[:3]
        for b in boxes
    ]
    pos = np.concatenate([rng.uniform([2, -9, -0.02], [20, 9, -0.01], (100 + seed, 3)), *parts])
    return Frame(pos, np.empty((len(pos), 0), np.int8), boxes, np.zeros(box_count, int))


def write_frames(root):
    for name in ("points", "labels", "ImageSets"):
        Path(root, name).mkdir(parents=True)
    for index in range(16):
        frame = generate_frame(index, 0 if index in (0, 15) else 2)
        points = np.c_[frame.pos, np.arange(len(frame.pos)) % 7][: None if index != 1 else 0]
        np.save(Path(root, "points", f"{index:03}.npy"), points.astype(np.float32))
        write_box_labels(
            Path(root, "labels", f"{index:03}.txt"), frame.boxes, ["small car"] * len(frame.y)
        )
    for split, indices in {"train": range(12), "test": range(12, 16)}.items():
        Path(root, "ImageSets", f"{split}.txt").write_text("".join(f"{i:03}\n" for i in indices))
    return root


def run_detector(directory, data, **overrides):
    settings = {"model.encoder_args.widths": [32, 32], "model.encoder_args.strides": [2, 4]}
    settings |= {
        "model.head_width": 32,
        "device": "cpu",
        "precision": "fp32",
        "warmup_epochs": 0,
        "epochs": 1,
    }
    paths = {"run_dir": directory, "dataset.common.data_dir": data}
    return run("cfgs/custom-boxes/pointmda.yaml", settings | paths | overrides)
