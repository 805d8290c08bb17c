# Your own scans with a label on each point: dataset.common.data_dir=data/mine. See docs/segmentation.md.
# Classes, input channels and the voxel size are taken from the data. The sizes suit a CPU.
dataset:
  common:
    NAME: SceneFolder
    data_dir: null

datatransforms:
  train: [PointsToTensor, PointCloudScaling, PointCloudRotation]
  val: [PointsToTensor]
  kwargs:
    angle: [0.0, 0.0, 1.0]
    scale: [0.9, 1.1]

num_points: 8192
batch_size: 2
epochs: 100
steps_per_epoch: 60
val_freq: 20
lr: 0.004
warmup_epochs: 2
grad_norm_clip: 1
criterion_args:
  NAME: CrossEntropy
lovasz_weight: 1
