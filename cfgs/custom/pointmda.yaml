# The fast variant of Point-MDA, on your own files.
base: ../modelnet40/pointmda-fast.yaml
