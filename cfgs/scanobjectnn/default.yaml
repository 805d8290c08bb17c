# The paper's ScanObjectNN recipe, shared by every model in this directory.
dataset:
  common:
    NAME: ScanObjectNNHardest
    data_dir: data/ScanObjectNN/h5_files/main_split
  train: {split: train}
  test: {split: test, num_points: 1024}

datatransforms:
  train: [PointsToTensor, PointCloudScaling, PointCloudCenterAndNormalize, PointCloudRotation]
  val: [PointsToTensor, PointCloudCenterAndNormalize]
  kwargs:
    scale: [0.9, 1.1]
    angle: [0.0, 1.0, 0.0]
    gravity_dim: 1

epochs: 250
lr: 0.002
grad_norm_clip: 10
criterion_args:
  NAME: SmoothCrossEntropy
  label_smoothing: 0.3

model:
  NAME: BaseCls
  cls_args:
    NAME: ClsHead
    num_classes: 15
    mlps: [512, 256]
    norm_args: {norm: bn1d}
