mode: train
pretrained_path: null
run_dir: old
root_dir: runs
seed: 0
device: cpu
precision: fp32
backend: reference
compile: false
cuda_graphs: false
sync_bn: false
epochs: 2
steps_per_epoch: null
batch_size: 8
val_batch_size: null
num_points: 64
lr: 0.003
min_lr: 0
sched: cosine
sched_on_epoch: false
warmup_epochs: 0
grad_norm_clip: 1
step_per_update: 1
ramp_fraction: 0.2
val_freq: 1
val_fraction: 0
split_seed: 0
train_subset: null
test_subset: null
model:
  NAME: BaseCls
  cls_args:
    NAME: ClsHead
    num_classes: 8
    mlps:
    - 32
    norm_args:
      norm: bn1d
  encoder_args:
    NAME: PointMDAEncoder
    placement: paper
    in_channels: 3
    stem_width: 32
    widths:
    - 16
    - 32
    - 32
    strides:
    - 2
    - 2
    - 4
    levels:
    - 2
    - 6
    - 10
    neighbours: 8
    depth: 2
    connection: dense
    skips: true
    embed_dim: 32
dataset:
  common:
    NAME: GeneratedShapes
  train:
    split: train
    shapes_per_class: 4
  test:
    split: test
    shapes_per_class: 2
datatransforms:
  train:
  - PointsToTensor
  - PointCloudScaleAndTranslate
  val:
  - PointsToTensor
  kwargs:
    scale:
    - 0.8
    - 1.25
    shift:
    - 0.1
    - 0.1
    - 0.1
dataloader:
  num_workers: 0
optimizer:
  NAME: adamw
  weight_decay: 0.05
criterion_args:
  NAME: SmoothCrossEntropy
  label_smoothing: 0.2
