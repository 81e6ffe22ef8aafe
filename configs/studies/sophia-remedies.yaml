# Sophia as published, and with one change at a time, at the learning rate that won in `optimizers`.
#
#   jaxdet compare sophia-remedies --data data.yaml --out runs/sophia-remedies
#
# Our figures are in docs/benchmarks.md.
title: Remedies for Sophia
settings:
  model: yolo11n
  optimizer: {name: sophia, learning_rate: 0.0008}
seeds: 3
arms:
  published:
  corrected bias: {optimizer: {correct_bias: true}}
  lower momentum: {optimizer: {momentum: 0.9}}
  steered: {optimizer: {unclipped_target: 0.1}}
  shorter k: {optimizer: {hessian_every: 3}}
  gauss-newton: {optimizer: {name: sophia-g, learning_rate: 0.0008}}
  control: {optimizer: {curvature: false}}
  control, lower momentum: {optimizer: {curvature: false, momentum: 0.9}}
