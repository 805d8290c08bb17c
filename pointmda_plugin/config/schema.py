"""The top-level keys, with their types and defaults. docs/configuration.md explains them."""

from typing import Annotated, Any, Literal

from annotated_types import Predicate
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ..constants import PRECISIONS
from ..ops.dispatch import BACKENDS
from ..validation import Schema

# A length constraint on `str` would reject the surrogates of a file name that is not UTF-8.
Text = Annotated[str, Predicate(len)]
Flag = bool | Literal[0, 1]
Section = dict[Any, Any]


class Settings(Schema, strict=True):
    mode: Literal["train", "test", "resume", "finetune", "finetune_encoder"] = "train"
    imports: list[Text] = []
    pretrained_path: Text | None = None
    run_dir: Text | None = None
    root_dir: Text = "runs"
    seed: NonNegativeInt | None = 0
    device: Text = "auto"
    precision: Literal[PRECISIONS] = "auto"  # type: ignore[valid-type]
    backend: Literal[BACKENDS] = "auto"  # type: ignore[valid-type]
    compile: bool = False
    cuda_graphs: bool = True
    accelerate: bool = False
    sync_bn: bool = False
    epochs: PositiveInt = 100
    steps_per_epoch: PositiveInt | None = None
    batch_size: PositiveInt = 32
    val_batch_size: PositiveInt | None = None
    num_points: PositiveInt | None = None
    feature_keys: Text | None = None
    own_parts_loss: bool = False
    lovasz_weight: NonNegativeFloat = 0
    ignore_index: int | None = None
    cls_weighed_loss: Flag = False
    refine: Flag = False
    use_voting: Flag = False
    num_votes: NonNegativeInt = 0
    save_freq: int = -1
    lr: NonNegativeFloat = 0.001
    min_lr: NonNegativeFloat | None = None
    sched: Literal["cosine", "tanh", "step", "multistep", "plateau", "poly"] | None = "cosine"
    sched_on_epoch: bool = True
    warmup_epochs: NonNegativeFloat = 0
    grad_norm_clip: NonNegativeFloat | None = None
    step_per_update: PositiveInt = 1
    ema_decay: Annotated[float, Field(gt=0, lt=1)] | None = None
    freeze_encoder: bool = False
    encoder_lr_scale: PositiveFloat = 1
    score: Text | None = None
    ramp_fraction: Annotated[float, Field(ge=0, le=1)] = 0.2
    val_freq: PositiveInt = 1
    val_fraction: Annotated[float, Field(ge=0, le=0.9)] = 0
    split_seed: NonNegativeInt = 0
    train_subset: Annotated[int, Field(ge=2)] | None = None
    test_subset: PositiveInt | None = None
    model: Section | None = None
    dataset: Section | None = None
    datatransforms: Section | None = {}
    dataloader: Section = {"num_workers": 0}
    optimizer: Section = {"NAME": "adamw"}
    criterion_args: Section = {"NAME": "CrossEntropy"}


class SchedulerSettings(Schema, strict=True):
    """Read by the host's scheduler factory, which has the defaults."""

    t_max: PositiveFloat | None = None
    warmup_lr: NonNegativeFloat | None = None
    warmup_freeze_epochs: NonNegativeFloat | None = None
    cooldown_epochs: NonNegativeFloat | None = None
    patience_epochs: NonNegativeInt | None = None
    decay_rate: NonNegativeFloat | None = None
    decay_epochs: PositiveFloat | list[NonNegativeFloat] | None = None
    final_decay_rate: NonNegativeFloat | None = None
    lr_k_decay: float | None = None
    lr_noise: float | list[float] | None = None
    lr_noise_pct: float | None = None
    lr_noise_std: float | None = None
    lr_cycle_mul: float | None = None
    lr_cycle_decay: float | None = None
    lr_cycle_limit: int | None = None


class UnsupportedSettings(Schema):
    """PointNeXt's keys that affect a result, and are accepted only where they are off."""

    layer_decay: Annotated[float, Field(ge=0, le=0)] | None = Field(
        0, description="It needs a transformer. optimizer.filter_by_modules_names takes an lr_scale"
    )
    use_mask: Literal[False, 0] = Field(False, description="No data set here gives a mask")
