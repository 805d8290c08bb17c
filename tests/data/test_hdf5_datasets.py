import hashlib
import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from openpoints.transforms import PointCloudScaling, PointCloudToTensor
from support import write_modelnet, write_scanobjectnn, write_shard

from pointmda_plugin import ops
from pointmda_plugin.data.modelnet import ModelNet40Ply2048
from pointmda_plugin.data.scanobjectnn import ScanObjectNNHardest
from pointmda_plugin.errors import UserError


@pytest.fixture
def archive(tmp_path):
    directory = write_modelnet(tmp_path / "served")
    return Path(shutil.make_archive(directory, "zip", directory.parent, directory.name))


@pytest.fixture
def source(archive, monkeypatch):
    monkeypatch.setattr("pooch.core.time.sleep", lambda _: None)  # between retries
    handler = partial(SimpleHTTPRequestHandler, directory=archive.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield {
            "url": f"http://127.0.0.1:{server.server_port}/{archive.name}",
            "checksum": hashlib.sha256(archive.read_bytes()).hexdigest(),
        }
        server.shutdown()


def test_shards_load_in_order_and_are_never_changed(tmp_path):
    write_modelnet(tmp_path)
    to_tensor, scale = PointCloudToTensor(), PointCloudScaling()
    dataset = ModelNet40Ply2048(100, tmp_path, transform=lambda d: scale(to_tensor(d)), url=None)
    before = dataset.data.copy()
    assert dataset[1]["x"].shape == (100, 3)
    assert dataset.label.tolist() == [0, 1, 2, 3, 1, 2, 3, 4]
    np.testing.assert_array_equal(dataset.data, before)


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize(("point_count", "expected_count"), [(16, 16), (1024, 128)])
def test_uniform_sample_downsamples_each_split(tmp_path, split, point_count, expected_count):
    write_modelnet(tmp_path)
    whole = torch.from_numpy(ModelNet40Ply2048(128, tmp_path, split, url=None).data)
    dataset = ModelNet40Ply2048(point_count, tmp_path, split, url=None, uniform_sample=True)
    expected = ops.take(whole, ops.reference.farthest_point_sample(whole, expected_count))
    np.testing.assert_array_equal(dataset.get_arrays()["pos"], expected)
    assert dataset.info.preprocessing["sampling"] == "even"


def test_download_falls_back_to_the_next_url(source):
    urls = [source["url"] + ".gone", source["url"]]
    assert len(ModelNet40Ply2048(data_dir="data", url=urls, checksum=source["checksum"])) == 8
    assert os.listdir("data") == ["modelnet40_ply_hdf5_2048"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s: s | {"checksum": "md5:" + "0" * 32}, "checksum"),
        (lambda s: s | {"url": s["url"] + ".gone"}, "404"),
        (lambda s: s | {"url": s["url"].replace("http", "https")}, "SSL"),
        (lambda s: s | {"url": s["url"].replace("http", "ftp")}, "only https"),
    ],
)
def test_failed_download_is_reported_and_can_be_repeated(source, change, cause):
    with pytest.raises(UserError, match=f"(?s){cause}.*manually"):
        ModelNet40Ply2048(data_dir="data", **change(source))
    assert os.listdir("data") == []
    assert len(ModelNet40Ply2048(data_dir="data", **source)) == 8


@pytest.mark.parametrize("writable", [True, False])
def test_local_zip_is_extracted(archive, writable, monkeypatch):
    Path("data").mkdir()
    shutil.copy(archive, "data")
    monkeypatch.setattr(os, "access", lambda *_, **__: writable)  # root may write anywhere
    assert len(ModelNet40Ply2048(data_dir="data", url=None)) == 8
    assert len(os.listdir("data")) == 1 + writable


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda p: p.write_bytes(p.read_bytes()[:3000]), "train0.h5 is damaged"),
        (lambda p: p.unlink(), "lacks ply_data_train0.h5"),
        (lambda p: write_shard(p, np.array([40]), 128), "labels must run"),
        (lambda p: write_shard(p, np.array([1]), 64), "number of points"),
    ],
)
def test_damaged_modelnet_is_named(tmp_path, damage, cause):
    damage(write_modelnet(tmp_path) / "ply_data_train0.h5")
    with pytest.raises(UserError, match=f"(?s){cause}.*ply_data_test.*download"):
        ModelNet40Ply2048(data_dir=tmp_path, url=None)


def test_scanobjectnn_downsamples_its_test_set_and_ignores_pickles(tmp_path):
    write_scanobjectnn(tmp_path)
    (tmp_path / "test_objectdataset_augmentedrot_scale75_1024_fps.pkl").write_text("stale")
    before = sorted(os.listdir())
    whole = torch.from_numpy(ScanObjectNNHardest(tmp_path, "test", uniform_sample=False).points)
    downsampled = ScanObjectNNHardest(tmp_path, "test").points
    np.testing.assert_array_equal(
        downsampled, ops.take(whole, ops.farthest_point_sample(whole, 1024))
    )
    assert sorted(os.listdir()) == before


def test_missing_scanobjectnn_is_named(tmp_path):
    with pytest.raises(UserError, match=r"training_objectdataset.*test_objectdataset.*https"):
        ScanObjectNNHardest(tmp_path, "train")


def test_download_is_retried_after_a_server_error(source, monkeypatch):
    serve, failures = SimpleHTTPRequestHandler.do_GET, [503]

    def fail_once(handler):
        handler.send_error(failures.pop()) if failures else serve(handler)

    monkeypatch.setattr(SimpleHTTPRequestHandler, "do_GET", fail_once)
    assert len(ModelNet40Ply2048(data_dir="data", **source)) == 8
    assert not failures


def test_download_stops_at_the_size_limit(source, monkeypatch):
    monkeypatch.setattr("pointmda_plugin.data.download.MAX_BYTES", 1000)
    with pytest.raises(UserError, match="the file exceeds the limit"):
        ModelNet40Ply2048(data_dir="data", **source)
