# PointNet++ with Detail Activation. The base's encoder becomes the wrapper's `backbone`.
base: pointnet++.yaml
model:
  encoder_args:
    NAME: WithDetailActivation
    offset_unit: stage
    levels: 3
