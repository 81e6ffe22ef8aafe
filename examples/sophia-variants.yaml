# jaxdet compare examples/sophia-variants.yaml --data data.yaml --out runs/sophia-variants
title: Sophia with other treatments of its Hessian estimate
settings: {model: csp-yolo}
seeds: 3
arms:
  control:
    optimizer: {name: sophia, learning_rate: 0.0008, momentum: 0.9, curvature: false}
  sophia:
    optimizer: {name: sophia, learning_rate: 0.0008, momentum: 0.9}
  absolute:
    optimizer:
      factory: sophia_variants.py:create_absolute_sophia
      learning_rate: 0.0008
      numbers: {b1: 0.9}
      estimator: hutchinson
  averaged:
    optimizer:
      factory: sophia_variants.py:create_averaged_sophia
      learning_rate: 0.0008
      numbers: {b1: 0.9}
      estimator: hutchinson
pairs:
  - [sophia, control]
  - [absolute, control]
  - [averaged, control]
