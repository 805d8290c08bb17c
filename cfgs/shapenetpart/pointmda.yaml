# The fast variant of Point-MDA. model.encoder_args.placement=paper gives the paper's placement.
model:
  NAME: BasePartSeg
  encoder_args:
    NAME: PointMDAEncoder
    placement: fast
    in_channels: 7
    stem_width: 32
    widths: [64, 128, 256, 256]
    strides: [4, 2, 4, 4]
    offset_unit: stage
    levels: 3
    neighbours: 20
    depth: 2
    embed_dim: null
  decoder_args:
    NAME: PointMDADecoder
    decoder_widths: [64, 64, 128, 256]
    num_categories: 16
  cls_args:
    NAME: SegHead
    num_classes: 50
    mlps: []
