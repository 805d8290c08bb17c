# The fast variant of Point-MDA, on your own scans.
base: ../s3dis/pointmda.yaml
