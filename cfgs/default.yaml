# Every cfg inherits the default.yaml of each directory above it, up to this one.
# docs/configuration.md lists all keys and their defaults.
seed: 0
batch_size: 32
num_points: 1024

optimizer:
  NAME: adamw
  weight_decay: 0.05
sched: cosine
sched_on_epoch: false
min_lr: 0
