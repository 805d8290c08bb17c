# Our variant of Point-MDA: one linear map on every neighbour, the max, then ResDMLP on the centres.
# Its DA is neighbourhood-scaled.
base: pointmda.yaml
model:
  encoder_args:
    placement: fast
    offset_unit: stage
    levels: 3
