# The paper's ModelNet40 recipe, shared by every model in this directory.
dataset:
  common:
    NAME: ModelNet40Ply2048
    data_dir: data/ModelNet40Ply2048

datatransforms:
  train: [PointsToTensor, PointCloudScaleAndTranslate]
  val: [PointsToTensor]
  kwargs:
    shift: [0.2, 0.2, 0.2]

epochs: 250
lr: 0.001
grad_norm_clip: 1
criterion_args:
  NAME: SmoothCrossEntropy
  label_smoothing: 0.2

model:
  NAME: BaseCls
  cls_args:
    NAME: ClsHead
    num_classes: 40
    mlps: [512, 256]
    norm_args: {norm: bn1d}
