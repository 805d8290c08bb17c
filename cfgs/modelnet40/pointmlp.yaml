# The host's PointMLP, on this directory's recipe. Its defaults are the authors' settings.
model:
  NAME: PointMLP
  in_channels: 3
  num_classes: 40
