# The fast variant of Point-MDA, on your own shapes.
base: ../shapenetpart/pointmda.yaml
