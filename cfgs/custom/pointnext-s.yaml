# The host's PointNeXt-S, on your own files.
base: ../modelnet40/pointnext-s.yaml
