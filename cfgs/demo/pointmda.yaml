# Point-MDA on generated shapes.
base: ../modelnet40/pointmda.yaml
