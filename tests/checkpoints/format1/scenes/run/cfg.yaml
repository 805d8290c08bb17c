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
epochs: 4
steps_per_epoch: null
batch_size: 4
val_batch_size: null
num_points: 128
lr: 0.01
min_lr: 0
sched: cosine
sched_on_epoch: false
warmup_epochs: 0
grad_norm_clip: 1
step_per_update: 1
ramp_fraction: 0.2
val_freq: 10
val_fraction: 0
split_seed: 0
train_subset: null
test_subset: null
model:
  NAME: BaseSeg
  encoder_args:
    NAME: PointMDAEncoder
    placement: fast
    in_channels: 1
    stem_width: 16
    widths:
    - 16
    - 16
    strides:
    - 2
    - 4
    levels:
    - 2
    - 3
    frequency_scale: 1
    neighbours: 8
    depth: 1
    embed_dim: null
  decoder_args:
    NAME: PointMDADecoder
    decoder_widths:
    - 16
    - 16
  cls_args:
    NAME: SegHead
    num_classes: 2
    mlps: []
dataset:
  common:
    NAME: SceneFolder
    data_dir: data
    ignore_label: 0
    voxel_size: 0.38
    labels:
    - 2
    - 6
    names:
    - ground
    - post
datatransforms:
  train:
  - PointsToTensor
  - PointCloudScaling
  - PointCloudXYZAlign
  - PointCloudRotation
  val:
  - PointsToTensor
  - PointCloudXYZAlign
  kwargs:
    angle:
    - 0.0
    - 0.0
    - 1.0
    scale:
    - 0.9
    - 1.1
    gravity_dim: 2
dataloader:
  num_workers: 0
optimizer:
  NAME: adamw
  weight_decay: 0.05
criterion_args:
  NAME: CrossEntropy
  label_smoothing: 0.1
