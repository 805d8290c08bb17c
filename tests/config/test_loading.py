import copy
from pathlib import Path

import pytest
from openpoints.models import build_model_from_cfg
from support import ROOT, write_modelnet

from pointmda_plugin import load_config
from pointmda_plugin.config import format_config, read_config
from pointmda_plugin.errors import UserError
from pointmda_plugin.training import run

MAIN = "cfgs/modelnet40/pointmda.yaml"
SHIPPED = sorted(
    str(p.relative_to(ROOT)) for p in ROOT.glob("cfgs/*/*.yaml") if p.stem != "default"
)


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return path


@pytest.mark.parametrize("path", SHIPPED)
def test_every_shipped_cfg_builds_and_round_trips(path):
    cfg = load_config(path)
    assert list(build_model_from_cfg(cfg.model).parameters())
    assert load_config(write_file("saved.yaml", format_config(cfg))) == cfg


@pytest.mark.parametrize(
    ("name", "levels", "lr"), [("modelnet40", [2, 6, 10], 1e-3), ("scanobjectnn", [3, 7, 11], 2e-3)]
)
def test_the_papers_recipe_is_shared_by_the_baselines(name, levels, lr):
    actual = load_config(f"cfgs/{name}/pointmda.yaml")
    assert (actual.model.encoder_args.levels, actual.lr, actual.epochs, actual.min_lr) == (
        levels,
        lr,
        250,
        0,
    )
    for other in ("pointmda-fast", "pointnet++", "pointmlp", "pointnext-s"):
        assert {**load_config(f"cfgs/{name}/{other}.yaml"), "model": 0} == {**actual, "model": 0}


def test_override_values_are_parsed_as_yaml():
    arguments = [
        "lr=1e-2",
        "--model.encoder_args.skips",
        "false",
        "grad_norm_clip=null",
        "--seed=None",
    ]
    arguments += [
        "datatransforms.train=[PointsToTensor,PointCloudJitter]",
        "run_dir=2027",
        "min_lr",
        "1E-5",
    ]
    cfg = load_config(MAIN, [*arguments, "model.encoder_args.levels=(1,2,3)"])
    assert (cfg.lr, cfg.min_lr, cfg.grad_norm_clip, cfg.seed, cfg.run_dir) == (
        0.01,
        1e-5,
        None,
        None,
        "2027",
    )
    assert cfg.model.encoder_args.skips is False
    assert cfg.model.encoder_args.levels == [1, 2, 3]
    assert cfg.datatransforms.train == ["PointsToTensor", "PointCloudJitter"]


def test_arguments_that_the_file_omits_can_be_set():
    arguments = ["model.encoder_args.sampler=random", "model.cls_args.dropout=0.1", "t_max=9"]
    arguments += ["datatransforms.kwargs.anisotropic=false", "criterion_args.label_smoothing=0"]
    cfg = load_config("cfgs/modelnet40/pointnext-s.yaml", arguments)
    assert (cfg.model.encoder_args.sampler, cfg.model.criterion_args.label_smoothing) == (
        "random",
        0,
    )


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("epoch=3", "mean 'epochs'"),
        ("batchsize=3", "mean 'batch_size'"),
        ("dataset.common.datadir=x", "mean 'dataset.common.data_dir'"),
        ("dataset.comon.data_dir=x", "mean 'dataset.common'"),
        ("data_dir=x", "mean 'dataset.common.data_dir'"),
        ("model.encoder_args.level=[1,2,3]", "mean 'model.encoder_args.levels'"),
        ("model.encoder_arg.levels=1", "mean 'model.encoder_args'"),
        ("model.cls_args.droput=0", "mean 'model.cls_args.dropout'"),
        ("optimizer.weightdecay=0", "mean 'optimizer.weight_decay'"),
        ("datatransforms.kwargs.shfit=0", "mean 'datatransforms.kwargs.shift'"),
        ("datatransforms.train=[PointCloudScalling]", "mean 'PointCloudScaling'"),
        ("model.encoder_args.NAME=PointMdaEncodr", "mean 'PointMDAEncoder'"),
        ("sched=cosin", "mean 'cosine'"),
        ("mode=tran", "mean 'train'"),
        ("epochs=0", "epochs=0.*greater than 0"),
        ("lr=fast", "valid number"),
        ("own_parts_loss=flase", "valid boolean"),
        ("lr.x=1", "not a section"),
        ("epochs", "has no value"),
    ],
)
def test_invalid_overrides_are_rejected(argument, message):
    with pytest.raises(UserError, match=message):
        load_config(MAIN, [argument])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"base: {MAIN}\nepocs: 3", "mean 'epochs'"),
        (f"base: {MAIN}\nmodel: {{encoder_args: {{neighbors: 3}}}}", "neighbours"),
        ("base: mine.yaml", "its own base"),
        ("a: [1", "Cannot read"),
        ("- 1", "key: value"),
        ("", "no `model`"),
        ("a: !!python/object/apply:os.getcwd []", "Cannot read"),
    ],
)
def test_invalid_files_are_rejected(text, message):
    with pytest.raises(UserError, match=message):
        load_config(write_file("mine.yaml", text))


def test_a_new_name_replaces_its_section():
    path = write_file("mine.yaml", f"base: {MAIN}\noptimizer: {{betas: [0.9, 0.9]}}")
    assert load_config(path, ["optimizer.NAME=adamw"]).optimizer.betas == [0.9, 0.9]
    cfg = load_config(path, ["optimizer.momentum=0.5", "optimizer.NAME=sgd"])
    assert cfg.optimizer == {"NAME": "sgd", "momentum": 0.5, "weight_decay": 0.05}


def test_default_files_are_found_from_any_working_directory(monkeypatch):
    write_file("default.yaml", "batch_size: 1")
    write_file("cfgs/default.yaml", "lr: 1e-2\nepochs: 1")
    write_file("cfgs/a/default.yaml", "epochs: 2")
    write_file("cfgs/a/m.yaml", "model: {NAME: PointMLP}")
    monkeypatch.chdir("cfgs/a")
    cfg = load_config("m.yaml")
    assert (cfg.batch_size, cfg.lr, cfg.epochs) == (32, 0.01, 2)


def test_upstream_cfg_with_unused_keys_runs(tmp_path):
    write_modelnet(tmp_path)
    unused_keys = [
        "dist_url",
        "dist_backend",
        "multiprocessing_distributed",
        "ngpus_per_node",
        "world_size",
    ]
    unused_keys += [
        "launcher",
        "local_rank",
        "use_gpu",
        "epoch",
        "ignore_index",
        "val_fn",
        "deterministic",
    ]
    unused_keys += [
        "use_mask",
        "layer_decay",
        "start_epoch",
        "use_amp",
        "use_voting",
        "resume",
        "test",
    ]
    unused_keys += [
        "finetune",
        "logname",
        "load_path",
        "print_freq",
        "save_freq",
        "log_dir",
        "criterion",
    ]
    write_file(
        "cfgs/default.yaml",
        "".join(f"{key}: 0\n" for key in unused_keys) + "seed: null\nwandb: {use_wandb: True}",
    )
    cfg = f"""
num_points: 64
num_classes: 40
feature_keys: pos
val_freq: 10
min_lr: null
t_max: 200
dataset:
  common: {{NAME: ModelNet40Ply2048, data_dir: '{tmp_path}'}}
  train: {{split: train, num_points: 64}}
  val: {{split: test, num_points: 64}}
datatransforms: {{train: [PointsToTensor], vote: [Unused], val: [PointsToTensor], kwargs: {{x: 1}}}}
dataloader: {{num_workers: 6}}
optimizer: {{NAME: 'adamw', weight_decay: 1.0e-4}}
model:
  NAME: BaseCls
  encoder_args:
    NAME: PointNextEncoder
    in_channels: 3
    width: 8
    blocks: [1, 1, 1]
    strides: [1, 2, 1]
    sample_method: fps
    group_args: {{NAME: ballquery, normalize_xyz: True}}
    conv_args: {{order: conv-norm-act}}
  cls_args: {{NAME: ClsHead, num_classes: 40}}
"""
    results = run(write_file("cfgs/set/next.yaml", cfg), ["epochs=1", "wandb.use_wandb=False"])
    assert (results["reported"], results["test"]["shapes"]) == ("last epoch", 4)


def test_cfg_is_immutable_and_its_deep_copy_is_not():
    cfg = read_config(MAIN)
    for mutate in (
        lambda: setattr(cfg, "lr", 1),
        lambda: cfg.model.update({"NAME": "x"}),
        lambda: cfg.model.encoder_args.levels.append(1),
    ):
        with pytest.raises(TypeError, match="immutable"):
            mutate()
    editable = copy.deepcopy(cfg)
    editable.model.encoder_args.levels.append(1)
    assert editable != cfg == load_config(MAIN)


@pytest.mark.parametrize("text", ["optimizer:", "dataset:\n  common:", "datatransforms.kwargs:"])
def test_a_section_without_keys_changes_nothing(text):
    path = write_file("a.yaml", f"base: {MAIN}\n{text}\n#   key: value\n")
    assert load_config(path) == load_config(MAIN)


def test_null_deletes_a_section_and_an_empty_value_is_null():
    cfg = load_config(write_file("a.yaml", f"base: {MAIN}\ndatatransforms.kwargs: null\nseed:"))
    assert (cfg.datatransforms.kwargs, cfg.seed) == (None, None)
