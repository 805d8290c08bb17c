# PointNorm's tiny form, on this directory's recipe.
base: pointnorm.yaml
model:
  encoder_args:
    embed_dim: 32
    dim_expansion: [2, 2, 2, 1]
    res_expansion: 0.25
    pre_blocks: [1, 1, 2, 1]
    pos_blocks: [1, 1, 2, 1]
