# PointNet++ with Detail Activation. The base's encoder becomes the wrapper's `backbone`.
base: pointnet++.yaml
model:
  encoder_args:
    NAME: WithDetailActivation
    levels: [2, 6]
