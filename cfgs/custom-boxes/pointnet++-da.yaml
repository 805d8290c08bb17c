# As pointnet++.yaml, with Detail Activation in the encoder.
base: pointnet++.yaml
model:
  encoder_args:
    NAME: WithDetailActivation
    offset_unit: stage
    levels: 3
