# PointNeXt-S with Detail Activation. The base's encoder becomes the wrapper's `backbone`.
base: pointnext-s.yaml
model:
  encoder_args:
    NAME: WithDetailActivation
    levels: [2, 4, 6, 10]
