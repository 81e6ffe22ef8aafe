# Whether Sophia beats SGD and AdamW over the SC-YOLO paper's 200 epochs, and whether its curvature
# matters. The learning rates won in `optimizers`, and the momentum in `sophia-remedies`.
#
#   jaxdet compare sophia-long --data data.yaml --out runs/sophia-long
title: CSP-YOLO for 200 epochs with Sophia, SGD and AdamW
settings:
  model: csp-yolo
  epochs: 200
seeds: 3
metric: map50
arms:
  sophia:
    optimizer: {name: sophia, learning_rate: 0.0008, momentum: 0.9}
  sgd:
    optimizer: {name: sgd, learning_rate: 0.005}
  adamw:
    optimizer: {name: adamw, learning_rate: 0.002}
  control:  # Sophia with h = 0, whose every step is the sign of the momentum
    optimizer: {name: sophia, learning_rate: 0.0008, momentum: 0.9, curvature: false}
pairs:
  - [sophia, sgd]
  - [sophia, adamw]
  - [sophia, control]
