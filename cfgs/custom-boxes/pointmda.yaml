# The detection head on the fast variant of Point-MDA. model.encoder_args.levels=0 removes DA.
model:
  NAME: BoxDetector
  encoder_args:
    NAME: PointMDAEncoder
    placement: fast
    in_channels: 3
    stem_width: 32
    widths: [64, 96, 128, 192]
    strides: [4, 2, 2, 4]
    offset_unit: stage
    levels: 3
    neighbours: 16
    depth: 2
    embed_dim: null
