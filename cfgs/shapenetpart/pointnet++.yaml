# The host's PointNet++ (single scale), with the sizes of its ModelNet40 encoder.
model:
  NAME: BasePartSeg
  encoder_args:
    NAME: PointNet2Encoder
    in_channels: 7
    strides: [4, 4, 4]
    mlps: [[[64, 64, 128]], [[128, 128, 256]], [[256, 512, 1024]]]
    radius: [0.2, 0.4, 2.0]
    num_samples: [32, 64, 128]
    aggr_args: {NAME: convpool, feature_type: dp_fj, reduction: max}
    group_args: {NAME: ballquery}
    conv_args: {order: conv-norm-act}
    norm_args: {norm: bn}
    act_args: {act: relu}
  decoder_args:
    NAME: PointNet2PartDecoder
    fp_mlps: [[128, 128, 128], [256, 128], [256, 256]]
  cls_args:
    NAME: SegHead
    num_classes: 50
