# The host's PointNet++ (single scale), as PointNeXt's authors size it for rooms.
model:
  NAME: BaseSeg
  encoder_args:
    NAME: PointNet2Encoder
    in_channels: 4
    strides: [4, 4, 4, 4]
    mlps: [[[32, 32, 64]], [[64, 64, 128]], [[128, 128, 256]], [[256, 256, 512]]]
    radius: 0.1
    num_samples: 32
    aggr_args: {NAME: convpool, feature_type: dp_fj, reduction: max}
    group_args: {NAME: ballquery}
    conv_args: {order: conv-norm-act}
    norm_args: {norm: bn}
    act_args: {act: relu}
  decoder_args:
    NAME: PointNet2Decoder
    fp_mlps: [[128, 128, 128], [256, 128], [256, 256], [256, 256]]
  cls_args:
    NAME: SegHead
    num_classes: 13
