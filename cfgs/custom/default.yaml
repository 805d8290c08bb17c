# Your own files, one class in each directory: dataset.common.data_dir=data/mine. See docs/classification.md.
# Classes and input channels are taken from the data. The sizes suit a CPU.
dataset:
  common:
    NAME: PointCloudFolder
    data_dir: null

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
    num_classes: 2
    mlps: [512, 256]
    norm_args: {norm: bn1d}
