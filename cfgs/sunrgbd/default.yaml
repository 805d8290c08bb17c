# SUN RGB-D as VoteNet prepares it, with VoteNet's augmentation. The recipe has not been tuned.
dataset:
  common:
    NAME: SUNRGBD
    data_dir: data/sunrgbd
    classes: [bed, table, sofa, chair, toilet, desk, dresser, night_stand, bookshelf, bathtub]
    flip_axes: [x]
    scale_range: [0.85, 1.15]
    paste_count: 0

num_points: 20000
batch_size: 8
epochs: 180
val_freq: 10
lr: 0.003
warmup_epochs: 2
grad_norm_clip: 10
score: map
