# Point-MDA with the paper's placement and DA.
base: ../modelnet40/pointmda.yaml
