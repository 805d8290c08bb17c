# The fast variant of Point-MDA.
base: ../modelnet40/pointmda-fast.yaml
