# PointMLP with Detail Activation. It has its own head, so the whole model is the `backbone`.
base: pointmlp.yaml
model:
  NAME: WithDetailActivation
  offset_unit: stage
  levels: 3
