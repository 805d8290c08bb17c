# The host's PointNet++, on your own scans.
base: ../s3dis/pointnet++.yaml
