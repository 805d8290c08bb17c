# The host's PointNet++, on your own shapes.
base: ../shapenetpart/pointnet++.yaml
