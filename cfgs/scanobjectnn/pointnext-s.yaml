# The host's PointNeXt-S, on this directory's recipe. Height is the fourth input channel.
base: ../modelnet40/pointnext-s.yaml
model:
  encoder_args:
    in_channels: 4
