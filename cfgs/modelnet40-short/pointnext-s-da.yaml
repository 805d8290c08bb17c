# PointNeXt-S with Detail Activation. The base's encoder becomes the wrapper's `backbone`.
base: pointnext-s.yaml
model:
  encoder_args:
    NAME: WithDetailActivation
    offset_unit: stage
    levels: 3
