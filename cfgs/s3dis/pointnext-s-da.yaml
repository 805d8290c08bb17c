# PointNeXt-S with Detail Activation. The base's encoder becomes the wrapper's `backbone`.
base: pointnext-s.yaml
model:
  encoder_args:
    NAME: WithDetailActivation
    levels: [3, 4, 4, 4]
    frequency_scale: [2, 1, 0.5, 0.25]
