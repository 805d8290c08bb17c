# The host's PointNeXt-S, on your own shapes.
base: ../shapenetpart/pointnext-s.yaml
