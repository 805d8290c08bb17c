# The fast variant with a recipe of its own. See docs/model-card.md.
base: pointmda-fast.yaml

datatransforms:
  train: [PointsToTensor, RandomSubset, PointCloudScaleAndTranslate]
  kwargs:
    subset_sizes: [640, 768, 896, 1024]
    scale: [0.8, 1.25]
    shift: [0.1, 0.1, 0.1]

epochs: 70
val_fraction: 0.04
val_freq: 70
lr: 0.004
warmup_epochs: 2
ema_decay: 0.999
optimizer: {NAME: muon, weight_decay: 0.1}
