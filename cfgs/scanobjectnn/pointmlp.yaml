# The host's PointMLP, on this directory's recipe. Height is the fourth input channel.
model:
  encoder_args:
    NAME: PointMLPEncoder
    in_channels: 4
