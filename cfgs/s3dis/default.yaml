# PointNeXt's S3DIS recipe, tested on Area 5 and shared by every model in this directory.
dataset:
  common:
    NAME: S3DIS
    data_dir: data/S3DIS/s3disfull
    test_area: 5
    voxel_size: 0.04
    presample: true
  train: {split: train, loop: 30}
  test: {split: test}

feature_keys: x,heights
datatransforms:
  train: [ChromaticAutoContrast, PointsToTensor, PointCloudScaling, PointCloudXYZAlign,
          PointCloudJitter, ChromaticDropGPU, ChromaticNormalize]
  val: [PointsToTensor, PointCloudXYZAlign, ChromaticNormalize]
  kwargs:
    scale: [0.9, 1.1]
    jitter_sigma: 0.005
    jitter_clip: 0.02
    gravity_dim: 2

num_points: 24000
batch_size: 32
epochs: 100
val_freq: 10
lr: 0.01
optimizer: {weight_decay: 1.0e-4}
grad_norm_clip: 10
criterion_args:
  NAME: CrossEntropy
  label_smoothing: 0.2
