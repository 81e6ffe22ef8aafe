# A fair comparison: three learning rates for each optimizer on one seed, then three seeds of each winner.
#
#   jaxdet compare optimizers --data data.yaml --out runs/optimizers
#
# That is 30 trainings. For a first look, add --epochs 12 --image-size 160.
title: SGD, AdamW, Muon and Sophia
settings:
  model: yolo11n
seeds: 3
arms:
  adamw:
    optimizer: adamw
    tune: {optimizer.learning_rate: [0.0008, 0.002, 0.005]}
  sgd:
    optimizer: sgd
    tune: {optimizer.learning_rate: [0.005, 0.012, 0.03]}
  muon:
    optimizer: muon
    tune: {optimizer.learning_rate: [0.0075, 0.019, 0.047]}
  sophia-h:
    optimizer: sophia
    tune: {optimizer.learning_rate: [0.0003, 0.0008, 0.002]}
  sophia-g:
    optimizer: sophia-g
    tune: {optimizer.learning_rate: [0.0003, 0.0008, 0.002]}
  control:  # Sophia with h = 0, whose every step is the sign of the momentum
    optimizer: {name: sophia, curvature: false}
    tune: {optimizer.learning_rate: [0.0003, 0.0008, 0.002]}
pairs:
  - [sophia-h, adamw]
  - [sophia-g, adamw]
  - [sophia-h, control]
  - [sophia-g, control]
  - [muon, adamw]
  - [sgd, adamw]
