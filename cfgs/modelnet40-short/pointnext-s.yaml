# The host's PointNeXt-S, with doubled radii.
base: ../modelnet40/pointnext-s.yaml
accelerate: true
model: {encoder_args: {radius: 0.3}}
