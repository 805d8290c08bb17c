# The host's PointMLP, on your own files.
base: ../modelnet40/pointmlp.yaml
