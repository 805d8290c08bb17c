"""A setting is applied or rejected, with the same priority in YAML and on the command line."""

import csv
from pathlib import Path

import pytest
import torch
import yaml
from support import (
    DEMO,
    TINY,
    load_weights,
    run_demo,
    run_segmenter,
    write_modelnet,
    write_parts,
    write_s3dis,
    write_scenes,
)

from pointmda_plugin import Segmenter, load_config, run
from pointmda_plugin.config import read_config
from pointmda_plugin.errors import UserError
from pointmda_plugin.training import engine
from pointmda_plugin.training.optimization import Schedule, build_optimizer


def write_config(text, base=DEMO):
    Path("mine.yaml").write_text(f"base: {base}\n{text}")
    return "mine.yaml"


def read_stored_config(directory):
    return yaml.safe_load(Path(directory, "cfg.yaml").read_text())


def compute_rates(epochs, **overrides):
    cfg = read_config(DEMO, {"epochs": 10, "lr": 1, "sched_on_epoch": True} | overrides)
    optimizer = build_optimizer(
        cfg, torch.nn.ModuleDict({n: torch.nn.Linear(1, 1) for n in ("a_", "b_")})
    )
    schedule, rates = Schedule(cfg, optimizer), []
    for epoch in epochs:
        schedule.set_progress(epoch)
        rates.append(sorted({group["lr"] for group in optimizer.param_groups}))
    return rates


def test_yaml_has_priority_over_the_checkpoint_unless_that_run_overrode_it():
    path = write_config("model.encoder_args.placement: paper\nramp_fraction: 0.2")
    run(path, TINY | {"run_dir": "a", "model.encoder_args.placement": "fast", "epochs": 1})
    options = TINY | {"pretrained_path": "a", "epochs": 1}
    run(path, options | {"mode": "finetune", "run_dir": "b"})
    assert read_stored_config("b")["ramp_fraction"] == 0.2
    write_config(
        "model.encoder_args.placement: paper\ndatatransforms.val: [PointsToTensor, PointCloudJitter]"
    )
    run(path, options | {"mode": "test", "run_dir": "c"})
    stored = read_stored_config("c")
    assert stored["model"]["encoder_args"]["placement"] == "fast"
    assert stored["datatransforms"]["val"] == ["PointsToTensor", "PointCloudJitter"]
    with pytest.raises(UserError, match=r"cannot change datatransforms\.val"):
        run(path, {"mode": "resume", "run_dir": "a"})


def test_extending_a_run_does_not_disable_bands(monkeypatch):
    run_demo("a", epochs=1)
    ramps, get_ramp = [], Schedule.get_ramp

    def record_and_stop(*arguments):
        ramps.append(get_ramp(*arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr(Schedule, "get_ramp", record_and_stop)
    with pytest.raises(KeyboardInterrupt):
        run_demo("a", mode="resume", epochs=500)
    assert ramps == [1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr: 1\nlr: 2", "'lr' is set twice, on lines 2 and 3"),
        ("optimizer.weight_decay: 1\noptimizer: {weight_decay: 2}", "set twice"),
        ("weight_decay: 0.5", "mean 'optimizer.weight_decay'"),
        ("levels: 3", "mean 'model.encoder_args.levels'"),
        ("layer_decay: 0.75", "not supported.*lr_scale"),
        ("use_mask: true", "not supported"),
        ("refine: true", "does not apply to the task classification"),
        ("a: &a [*a]", "recursive"),
        ("a: " + "[" * 3000 + "]" * 3000, "nested more than"),
        (
            "a0: &a0 [1, 1]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(29)),
            "expands",
        ),
        ("seed: 2027-13-45", "Invalid seed='2027-13-45'"),
        ("1: 2", "not a string"),
        ("sched: multistep\nwarmup_epochs: 1", "requires a list of epochs"),
        ("criterion_args.weight: [1, 2]", "cannot be used with 8 classes"),
        ("criterion_args.NAME: MaskedCrossEntropy", "cannot be used with 8 classes"),
        (
            "datatransforms.train: [RandomHorizontalFlip]",
            "Cannot build datatransforms.train.*upright_axis",
        ),
        (
            "optimizer.filter_by_modules_names: {nothing: {lr_scale: 2}}",
            "no parameter has 'nothing'",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_yaml_is_rejected_before_training(text, message):
    with pytest.raises(UserError, match=message):
        run(write_config(text), TINY | {"run_dir": "a"})
    assert not Path("a").exists()


def test_transform_that_changes_the_point_count_is_rejected(tmp_path):
    write_modelnet(tmp_path)
    overrides = {
        "dataset.common.data_dir": tmp_path,
        "datatransforms.train": ["PointsToTensor", "RandomDropout"],
    }
    with pytest.raises(UserError, match="The transform RandomDropout"):
        run("cfgs/modelnet40/pointmda-fast.yaml", overrides)


def test_yaml_variants_and_aliases_are_applied():
    text = "optimizer.weight_decay: 0.5\nuse_amp: false\ncriterion: {NAME: CrossEntropy}\n"
    Path(write_config(text)).write_text(Path("mine.yaml").read_text(), "utf-8-sig", newline="\r\n")
    cfg = load_config("mine.yaml")
    assert (cfg.optimizer.weight_decay, cfg.precision) == (0.5, "fp32")
    assert cfg.criterion_args == {"NAME": "CrossEntropy"}


def test_schedules_apply_warmup_min_lr_and_lr_scale():
    assert compute_rates([1, 2], sched="plateau", warmup_epochs=2, warmup_lr=0) == [[0.5], [1]]
    assert compute_rates([1, 9], sched="step", decay_rate=0.5, min_lr=0.1) == [[0.5], [0.1]]
    scale = {"optimizer.filter_by_modules_names": {"a_": {"lr_scale": 0.25}}}
    for weight_decay in (0, 0.1):
        assert compute_rates([0], **scale, **{"optimizer.weight_decay": weight_decay}) == [
            [0.25, 1]
        ]


def test_milestones_shrink_with_a_shortened_run():
    path = "cfgs/shapenetpart/pointmda.yaml"
    assert load_config(path, ["epochs=100"]).decay_epochs == [70, 90]
    assert load_config(write_config("epochs: 100", path)).decay_epochs == [70, 90]
    assert load_config(path, ["epochs=100", "decay_epochs=[50]"]).decay_epochs == [50]


@pytest.mark.parametrize("key", ["ignore_index", "criterion_args.ignore_index"])
def test_ignored_class_is_left_out_of_the_score_and_shifts_no_label(key):
    options = {"epochs": 6, "lr": 0.01, "dataset.train.shapes_per_class": 24, key: 0}
    test = run_demo("a", **options)["test"]
    assert test["absent_classes"] == ["sphere"]
    assert test["oa"] > 40  # shifted labels score below chance


def test_upstream_keys_take_effect(monkeypatch):
    calls, build = [], engine.build_criterion_from_cfg
    monkeypatch.setattr(engine, "build_criterion_from_cfg", lambda c: calls.append(c) or build(c))
    options = {"num_votes": 2, "save_freq": 2, "cls_weighed_loss": True, "train_subset": 9}
    results = run_demo("a", **options, **{"criterion_args.NAME": "Poly1CrossEntropyLoss"})
    assert (results["test_voted"]["votes"], results["test_voted"]["shapes"]) == (2, 16)
    assert "votes" not in results["test"]
    assert [path.name for path in Path("a").glob("epoch-*")] == ["epoch-2.pth"]
    weights = sorted(calls[0]["weight"])
    assert weights[-1] / weights[0] == pytest.approx((2 / 9 + 0.02) / (1 / 9 + 0.02))
    assert not any("criterion" in key for key in load_weights("a/last.pth"))
    assert run_demo("a", mode="resume", epochs=3, **options)["epoch"] == 3
    with pytest.raises(UserError, match="cannot change ignore_index"):
        run_demo("a", mode="resume", epochs=3, **{"criterion_args.ignore_index": 1})


def test_class_weights_change_the_loss():
    write_scenes("d")
    for name, weight in (("a", [1, 1, 1]), ("b", [1, 1, 9])):
        run_segmenter(
            "custom-scenes", name, "d", steps_per_epoch=1, **{"criterion_args.weight": weight}
        )
    rows = [
        next(csv.DictReader(Path(name, "metrics.csv").read_text().splitlines())) for name in "ab"
    ]
    assert rows[0]["train_loss"] != rows[1]["train_loss"]
    with pytest.raises(UserError, match="ignore_index=2 is ambiguous"):
        run_segmenter("custom-scenes", "c", "d", ignore_index=2)


def test_refine_relabels_tiny_parts():
    run_segmenter("custom-parts", "a", write_parts("d"), refine=True)
    pos, predicted = (
        torch.arange(40.0).view(1, 40, 1).expand(1, 40, 3),
        torch.arange(40)[None] // 20,
    )
    noisy = predicted.index_fill(1, torch.tensor([3, 35]), 2)
    assert Segmenter("a").task.refine_prediction(noisy, {"pos": pos}).equal(predicted)


def test_s3dis_has_its_true_names_and_rejects_another_class_count():
    with pytest.raises(UserError, match="num_classes=12 conflicts with the data, which gives 13"):
        run_segmenter("s3dis", "a", write_s3dis("d"), **{"model.cls_args.num_classes": 12})
    results = run_segmenter("s3dis", "a", "d", steps_per_epoch=1)
    assert results["classes"][7:11] == ["table", "chair", "sofa", "bookcase"]

    checkpoint = torch.load("a/last.pth") | {"format_version": 1}
    checkpoint["classes"][7:11] = ["chair", "table", "bookcase", "sofa"]
    torch.save(checkpoint, "old.pth")
    assert Segmenter("old.pth").classes == results["classes"]


def test_loader_workers_resume_exactly():
    options = {
        "datatransforms.train": ["RandomShift", "PointsToTensor"],
        "dataloader.num_workers": 2,
    }
    options |= {"sched": None, "ramp_fraction": 0}
    run_demo("a", **options)
    run_demo("b", epochs=1, **options)
    run_demo("b", mode="resume", **options)
    whole, resumed = load_weights("a/last.pth"), load_weights("b/last.pth")
    assert all(whole[key].equal(resumed[key]) for key in whole)
