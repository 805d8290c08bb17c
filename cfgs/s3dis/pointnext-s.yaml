# The host's PointNeXt-S, as its authors size it for rooms.
model:
  NAME: BaseSeg
  encoder_args:
    NAME: PointNextEncoder
    in_channels: 4
    width: 32
    blocks: [1, 1, 1, 1, 1]
    strides: [1, 4, 4, 4, 4]
    sa_layers: 2
    sa_use_res: true
    radius: 0.1
    nsample: 32
    aggr_args: {feature_type: dp_fj, reduction: max}
    group_args: {NAME: ballquery, normalize_dp: true}
    conv_args: {order: conv-norm-act}
    norm_args: {norm: bn}
    act_args: {act: relu}
  decoder_args:
    NAME: PointNextDecoder
  cls_args:
    NAME: SegHead
    num_classes: 13
    norm_args: {norm: bn}
