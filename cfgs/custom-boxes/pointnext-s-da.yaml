# As pointnext-s.yaml, with Detail Activation in the encoder.
base: pointnext-s.yaml
model:
  encoder_args:
    NAME: WithDetailActivation
    offset_unit: stage
    levels: 3
