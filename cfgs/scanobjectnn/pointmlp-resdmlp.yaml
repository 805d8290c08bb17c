# PointMLP with ResDMLP, on this directory's recipe. Height is the fourth input channel.
base: ../modelnet40/pointmlp-resdmlp.yaml
model:
  encoder_args:
    in_channels: 4
