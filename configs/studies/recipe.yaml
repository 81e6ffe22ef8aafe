# What the default recipe gains over the papers' habits, in a short run from random weights.
#
#   jaxdet compare recipe --data data.yaml --out runs/recipe
#
# Our figures are in docs/benchmarks.md.
title: The default recipe against the papers'
settings:
  epochs: 6
  image_size: 160
seeds: 3
arms:
  papers:
    optimizer: {name: adamw, learning_rate: 0.004}
    box_reach: 7.5
    schedule: {shape: linear}
    augmentation: {mosaic: 1, scale: 0.5, saturation: 0.7, value: 0.4}
  default:
