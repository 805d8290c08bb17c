# The shipped model's training, on shapes that resemble scans. See docs/model-card.md.
# It is not among the shipped cfgs, whose transforms a checkpoint would replace.
base: cfgs/modelnet40/pointmda-fast-tuned.yaml

datatransforms:
  train: [PointsToTensor, RandomView, RandomNoise, RandomHeading, AlignHeading, RandomSubset,
          PointCloudScaleAndTranslate]
  val: [PointsToTensor, AlignHeading]
  kwargs:
    view_probability: 0.2
    noise_probability: 0.2
    heading_probability: 0.6
    scale: [0.83, 1.2]
    shift: [0.05, 0.05, 0.05]

model:
  cls_args: {dropout: 0.3}

batch_size: 64
epochs: 140
val_freq: 140
lr: 0.005
