mode: train
pretrained_path: null
run_dir: run
root_dir: runs
seed: 0
device: cpu
precision: fp32
backend: auto
compile: false
cuda_graphs: false
sync_bn: false
epochs: 12
steps_per_epoch: null
batch_size: 4
val_batch_size: null
num_points: 64
lr: 0.01
min_lr: 0
sched: cosine
sched_on_epoch: false
warmup_epochs: 0
grad_norm_clip: 1
step_per_update: 1
ramp_fraction: 0.2
val_freq: 5
val_fraction: 0
split_seed: 0
train_subset: null
test_subset: null
model:
  NAME: BaseCls
  cls_args:
    NAME: ClsHead
    num_classes: 2
    mlps:
    - 32
    norm_args:
      norm: bn1d
  encoder_args:
    NAME: PointMDAEncoder
    placement: fast
    in_channels: 5
    stem_width: 16
    widths:
    - 16
    - 16
    - 16
    strides:
    - 2
    - 2
    - 4
    levels:
    - 2
    - 0
    - 3
    neighbours: 8
    depth: 1
    connection: dense
    skips: true
    embed_dim: 16
dataset:
  common:
    NAME: PointCloudFolder
    data_dir: data
    features:
    - size
datatransforms:
  train:
  - PointsToTensor
  - PointCloudRotation
  - PointCloudScaling
  val:
  - PointsToTensor
  kwargs:
    angle:
    - 0.0
    - 1.0
    - 0.0
    scale:
    - 0.85
    - 1.15
dataloader:
  num_workers: 0
optimizer:
  NAME: adamw
  weight_decay: 0.05
criterion_args:
  NAME: SmoothCrossEntropy
  label_smoothing: 0.1
