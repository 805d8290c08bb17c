# The host's PointNeXt-S, as its authors size it for parts.
model:
  NAME: BasePartSeg
  encoder_args:
    NAME: PointNextEncoder
    in_channels: 7
    width: 32
    blocks: [1, 1, 1, 1, 1]
    strides: [1, 2, 2, 2, 2]
    sa_layers: 3
    sa_use_res: true
    radius: 0.1
    radius_scaling: 2.5
    nsample: 32
    aggr_args: {feature_type: dp_fj, reduction: max}
    group_args: {NAME: ballquery, normalize_dp: true}
    conv_args: {order: conv-norm-act}
    norm_args: {norm: bn}
    act_args: {act: relu}
  decoder_args:
    NAME: PointNextPartDecoder
    cls_map: curvenet
  cls_args:
    NAME: SegHead
    global_feat: max,avg
    num_classes: 50
    norm_args: {norm: bn}
