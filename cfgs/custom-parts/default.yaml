# Your own shapes with a label on each point: dataset.common.data_dir=data/mine. See docs/segmentation.md.
# Categories, parts and input channels are taken from the data. The sizes suit a CPU.
dataset:
  common:
    NAME: PartFolder
    data_dir: null

datatransforms:
  train: [PointsToTensor, PointCloudScaling, PointCloudRotation]
  val: [PointsToTensor]
  kwargs:
    angle: [0.0, 1.0, 0.0]
    scale: [0.85, 1.15]

num_points: 2048
batch_size: 8
epochs: 100
val_freq: 10
lr: 0.003
warmup_epochs: 2
grad_norm_clip: 1
own_parts_loss: true
criterion_args:
  NAME: CrossEntropy
