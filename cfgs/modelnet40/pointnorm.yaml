# PointNorm, on this directory's recipe.
model:
  encoder_args:
    NAME: PointNormEncoder
    in_channels: 3
