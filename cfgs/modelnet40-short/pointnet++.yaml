# The host's PointNet++, with doubled radii.
base: ../modelnet40/pointnet++.yaml
accelerate: true
model: {encoder_args: {radius: [0.4, 0.8, null]}}
