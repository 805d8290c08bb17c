# The host's PointNet++.
base: ../modelnet40/pointnet++.yaml
