# Sydney Urban Objects on its four official folds, with the recipe of cfgs/custom. See docs/data.md.
dataset:
  common:
    NAME: PointCloudFolder
    data_dir: data/sydney
    split_files: folds/fold*.txt
    fold: 0
    up_axis: -z
    features: [size, intensity]

score: weighted_f1
datatransforms:
  train: [PointsToTensor, PointCloudRotation, PointCloudScaling]
  val: [PointsToTensor]
  kwargs:
    angle: [0.0, 1.0, 0.0]
    scale: [0.85, 1.15]

num_points: 512
batch_size: 16
epochs: 100
val_freq: 5
lr: 0.002
warmup_epochs: 3
grad_norm_clip: 1
criterion_args:
  NAME: SmoothCrossEntropy
  label_smoothing: 0.1

model:
  NAME: BaseCls
  cls_args:
    NAME: ClsHead
    num_classes: 14
    mlps: [512, 256]
    norm_args: {norm: bn1d}
