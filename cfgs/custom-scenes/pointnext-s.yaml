# The host's PointNeXt-S, on your own scans.
base: ../s3dis/pointnext-s.yaml
