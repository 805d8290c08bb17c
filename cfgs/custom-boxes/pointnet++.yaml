# The detection head on the host's PointNet++, with VoteNet's widths and neighbour counts.
model:
  NAME: BoxDetector
  encoder_args:
    NAME: PointNet2Encoder
    in_channels: 3
    strides: [4, 2, 2, 4]
    mlps: [[[64, 64, 128]], [[128, 128, 256]], [[128, 128, 256]], [[128, 128, 256]]]
    radius: [0.1, 0.2, 0.4, 0.8]
    num_samples: [64, 32, 16, 16]
    aggr_args: {NAME: convpool, feature_type: dp_fj, reduction: max}
    group_args: {NAME: ballquery, normalize_dp: true}
    conv_args: {order: conv-norm-act}
    norm_args: {norm: bn}
    act_args: {act: relu}
