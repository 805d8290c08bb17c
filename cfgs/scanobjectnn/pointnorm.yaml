# PointNorm, on this directory's recipe. Height is the fourth input channel.
base: ../modelnet40/pointnorm.yaml
model:
  encoder_args:
    in_channels: 4
