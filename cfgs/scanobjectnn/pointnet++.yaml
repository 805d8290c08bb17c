# The host's PointNet++, on this directory's recipe. Height is the fourth input channel.
base: ../modelnet40/pointnet++.yaml
model:
  encoder_args:
    in_channels: 4
