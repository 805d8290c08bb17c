# The host's PointNeXt-S (width 32), on this directory's recipe.
model:
  encoder_args:
    NAME: PointNextEncoder
    in_channels: 3
    width: 32
    blocks: [1, 1, 1, 1, 1, 1]
    strides: [1, 2, 2, 2, 2, 1]
    sa_layers: 2
    sa_use_res: true
    radius: 0.15
    radius_scaling: 1.5
    nsample: 32
    aggr_args: {feature_type: dp_fj, reduction: max}
    group_args: {NAME: ballquery, normalize_dp: true}
    conv_args: {order: conv-norm-act}
    norm_args: {norm: bn}
    act_args: {act: relu}
