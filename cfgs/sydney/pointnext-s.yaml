# The host's PointNeXt-S.
base: ../modelnet40/pointnext-s.yaml
