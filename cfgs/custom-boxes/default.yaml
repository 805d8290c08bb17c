# Your own frames with boxes, in OpenPCDet's custom layout: dataset.common.data_dir=data/mine.
# Classes, mean sizes, extent and point count are taken from the data. See docs/detection.md.
dataset:
  common:
    NAME: BoxFolder
    data_dir: null

num_points: null
batch_size: 4
epochs: 80
val_freq: 10
lr: 0.003
warmup_epochs: 2
grad_norm_clip: 10
