# PointMLP with ResDMLP in place of its residual blocks, on this directory's recipe.
model:
  encoder_args:
    NAME: PointMLPResDMLPEncoder
    in_channels: 3
    depth: 4
    connection: dense
