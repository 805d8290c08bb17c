# The host's DGCNN with its defaults, on this directory's recipe.
model:
  encoder_args:
    NAME: DGCNN
    in_channels: 3
