# The host's PointNet++, on your own files.
base: ../modelnet40/pointnet++.yaml
