"""Our FPS and kNN against whichever other libraries are installed, on the same threads."""

import importlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import ops
from .timing import time_interleaved

NEIGHBOURS = 20
_PACKAGES = {
    "fpsample": "fpsample",
    "torch_fps": "torch-fps",
    "pykdtree": "pykdtree",
    "scipy": "scipy",
}
Entry = tuple[str, str, Callable[[], Any]]  # op, library, call


def _import_optional(module: str) -> Any:
    return importlib.import_module(module) if find_spec(module.partition(".")[0]) else None


def _call_on_backend(backend: str, op: Callable[..., Tensor], *args: Any) -> Tensor:
    with ops.use_backend(backend):
        return op(*args)


def _list_cpu_libraries(pos: Tensor, query: Tensor, pool: ThreadPoolExecutor) -> Iterator[Entry]:
    """Each library takes one cloud, so it is tried both in a loop and spread over threads."""
    clouds, queries, m = pos.numpy(), query.numpy(), query.shape[1]
    per_cloud: list[tuple[str, str, Callable[[Any, Any], Any]]] = []
    if fpsample := _import_optional("fpsample"):
        for height in (3, 5, 7, 9):
            if 2**height < pos.shape[1]:
                sample = partial(fpsample.bucket_fps_kdline_sampling, n_samples=m, h=height)
                per_cloud.append(("fps", f"fpsample h={height}", lambda p, _, f=sample: f(p)))  # type: ignore[misc]
    if pykdtree := _import_optional("pykdtree.kdtree"):
        per_cloud.append(("knn", "pykdtree", lambda p, q: pykdtree.KDTree(p).query(q, NEIGHBOURS)))
    tree = partial(_import_optional("scipy.spatial").cKDTree, balanced_tree=False)
    workers = max(1, torch.get_num_threads() // len(pos))
    per_cloud.append(("knn", "cKDTree", lambda p, q: tree(p).query(q, NEIGHBOURS, workers=workers)))
    for op, name, call in per_cloud:
        yield op, name, partial(lambda f: list(map(f, clouds, queries)), call)
        if len(pos) > 1:
            yield (
                op,
                f"{name}, threaded",
                partial(lambda f: list(pool.map(f, clouds, queries)), call),
            )


def _list_entries(pos: Tensor, m: int, pool: ThreadPoolExecutor) -> Iterator[Entry]:
    query, backend = (
        ops.take(pos, ops.farthest_point_sample(pos, m)),
        "triton" if pos.is_cuda else "auto",
    )
    yield "fps", "pointmda", partial(_call_on_backend, backend, ops.farthest_point_sample, pos, m)
    yield "knn", "pointmda", partial(_call_on_backend, backend, ops.knn, pos, query, NEIGHBOURS)
    if torch_fps := _import_optional("torch_fps"):
        mask = torch.ones_like(pos[..., 0], dtype=torch.bool)
        options = {"random_start": False, "validate": False, "assume_finite": True}
        yield (
            "fps",
            "torch-fps",
            partial(torch_fps.farthest_point_sampling, pos, mask, m, **options),
        )
        fused = partial(
            torch_fps.farthest_point_sampling_with_knn, pos, mask, m, NEIGHBOURS, **options
        )
        if pos.is_cuda or len(pos) > 1:  # on one large cloud, a CPU takes many seconds over it
            yield (
                "fps+knn",
                "pointmda",
                partial(_call_on_backend, backend, _sample_and_search, pos, m),
            )
            yield "fps+knn", "torch-fps", fused
    if not pos.is_cuda:
        yield from _list_cpu_libraries(pos, query, pool)
        return
    if find_spec("pointnet2_batch_cuda"):
        yield "fps", "host", partial(_call_on_backend, "host", ops.farthest_point_sample, pos, m)
    yield (
        "knn",
        "host (cdist, topk)",
        lambda: torch.cdist(query, pos).topk(NEIGHBOURS, largest=False),
    )


def _sample_and_search(pos: Tensor, m: int) -> Tensor:
    return ops.knn(pos, ops.take(pos, ops.farthest_point_sample(pos, m)), NEIGHBOURS)


def _tile_clouds(clouds: Tensor, points: int) -> Tensor:
    """One large cloud: the given ones side by side on a square, as the objects of a scene."""
    count = -(-points // clouds.shape[1])
    index = torch.arange(count)
    side = int(np.ceil(count**0.5))
    corner = 2 * torch.stack([index % side, 0 * index, index // side], 1).to(clouds)
    return (clouds[index % len(clouds)] + corner[:, None]).flatten(0, 1)[None, :points].contiguous()


def benchmark_ops(clouds: Tensor, rounds: int, scan_points: int = 100_000) -> dict[str, Any]:
    """Half of each of `clouds` is sampled, and a quarter of a scan made of them."""
    rows = []
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for pos, m in (
            (clouds, clouds.shape[1] // 2),
            (_tile_clouds(clouds, scan_points), scan_points // 4),
        ):
            calls = {(op, name): call for op, name, call in _list_entries(pos, m, pool)}
            size = f"{len(pos)} x {pos.shape[1]}"
            for (op, name), ms in sorted(time_interleaved(calls, rounds, pos.device).items()):
                rows.append({"size": size, "samples": m, "op": op, "library": name, "ms": ms})
    versions = {
        package: version(package) for module, package in _PACKAGES.items() if find_spec(module)
    }
    return {"ops": rows, "peers": versions}
