# The detection head on the host's PointNeXt-S.
model:
  NAME: BoxDetector
  encoder_args:
    NAME: PointNextEncoder
    in_channels: 3
    width: 32
    blocks: [1, 1, 1, 1, 1]
    strides: [1, 4, 2, 2, 4]
    sa_layers: 2
    sa_use_res: true
    radius: 0.1
    nsample: 32
    aggr_args: {feature_type: dp_fj, reduction: max}
    group_args: {NAME: ballquery, normalize_dp: true}
    conv_args: {order: conv-norm-act}
    norm_args: {norm: bn}
    act_args: {act: relu}
