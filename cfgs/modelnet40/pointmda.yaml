# Point-MDA as the paper places it: ResDMLP on every neighbour, then the max.
model:
  encoder_args:
    NAME: PointMDAEncoder
    placement: paper
    in_channels: 3
    stem_width: 32
    widths: [64, 128, 256]
    strides: [2, 2, 4]
    levels: [2, 6, 10]
    neighbours: 20
    depth: 2
    connection: dense
    skips: true
    embed_dim: 512
