# The fast variant of Point-MDA. model.encoder_args.placement=paper gives the paper's placement.
model:
  NAME: BaseSeg
  encoder_args:
    NAME: PointMDAEncoder
    placement: fast
    in_channels: 4
    stem_width: 32
    widths: [64, 128, 256, 256]
    strides: [4, 4, 4, 4]
    offset_unit: stage
    levels: 3
    neighbours: 16
    depth: 2
    embed_dim: null
  decoder_args:
    NAME: PointMDADecoder
  cls_args:
    NAME: SegHead
    num_classes: 13
    mlps: []
