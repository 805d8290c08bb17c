# Point-MDA as the paper places it. Height is the fourth input channel.
base: ../modelnet40/pointmda.yaml
model:
  encoder_args:
    in_channels: 4
    levels: [3, 7, 11]
