# One short recipe for all models, with which a CPU can compare them on all of ModelNet40.
# A cloud has a quarter of the usual points, so the radii of ball queries are doubled, which keeps
# their neighbour counts. See docs/results.md.
dataset:
  common:
    NAME: ModelNet40Ply2048
    data_dir: data/ModelNet40Ply2048
    num_points: 256
    uniform_sample: true

datatransforms:
  train: [PointsToTensor, PointCloudScaleAndTranslate]
  val: [PointsToTensor]
  kwargs:
    scale: [0.8, 1.25]
    shift: [0.1, 0.1, 0.1]

num_points: 256
epochs: 10
warmup_epochs: 0.5
val_freq: 1
lr: 0.005
optimizer: {NAME: muon}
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
    dropout: 0.2
    norm_args: {norm: bn1d}
