# The host's PointNet++ (single scale), on this directory's recipe.
model:
  encoder_args:
    NAME: PointNet2Encoder
    in_channels: 3
    strides: [2, 4, 1]
    mlps: [[[64, 64, 128]], [[128, 128, 256]], [[256, 512, 1024]]]
    radius: [0.2, 0.4, null]
    num_samples: [32, 64, null]
    aggr_args: {NAME: convpool, feature_type: dp_fj, reduction: max}
    group_args: {NAME: ballquery}
    conv_args: {order: conv-norm-act}
    norm_args: {norm: bn}
    act_args: {act: relu}
