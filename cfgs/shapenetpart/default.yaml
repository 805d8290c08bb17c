# PointNeXt's ShapeNetPart recipe, shared by every model in this directory.
dataset:
  common:
    NAME: ShapeNetPartNormal
    data_dir: data/ShapeNetPart/shapenetcore_partanno_segmentation_benchmark_v0_normal
  train: {split: trainval}
  test: {split: test, presample: true}

feature_keys: pos,x,heights
datatransforms:
  train: [PointsToTensor, PointCloudScaling, PointCloudCenterAndNormalize, PointCloudJitter, ChromaticDropGPU]
  val: [PointsToTensor, PointCloudCenterAndNormalize]
  kwargs:
    scale: [0.8, 1.2]
    jitter_sigma: 0.001
    jitter_clip: 0.005
    gravity_dim: 1

num_points: 2048
batch_size: 8
epochs: 300
val_freq: 10
lr: 0.001
optimizer: {weight_decay: 1.0e-4}
sched: multistep
sched_on_epoch: true
decay_epochs: [210, 270]
decay_rate: 0.1
grad_norm_clip: 1
criterion_args:
  NAME: Poly1FocalLoss
