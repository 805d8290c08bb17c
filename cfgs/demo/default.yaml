# A short run on generated shapes. It shows that everything works; its score says nothing about real data.
dataset:
  common:
    NAME: GeneratedShapes
  train: {split: train, shapes_per_class: 80}
  test: {split: test, shapes_per_class: 25}

datatransforms:
  train: [PointsToTensor, PointCloudScaleAndTranslate]
  val: [PointsToTensor]
  kwargs:
    scale: [0.8, 1.25]
    shift: [0.1, 0.1, 0.1]

num_points: 256
epochs: 6
lr: 0.003
grad_norm_clip: 1
criterion_args:
  NAME: SmoothCrossEntropy
  label_smoothing: 0.2

model:
  NAME: BaseCls
  cls_args:
    NAME: ClsHead
    num_classes: 8
    mlps: [512, 256]
    norm_args: {norm: bn1d}
