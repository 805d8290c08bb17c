# The model of cfgs/custom-boxes, on SUN RGB-D.
base: ../custom-boxes/pointmda.yaml
