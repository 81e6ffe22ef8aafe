# The SC-YOLO paper's comparison of SGD and Sophia (doi:10.3390/buildings15162854), untuned as
# there, but with three seeds.
#
#   jaxdet compare sc-yolo --data data.yaml --out runs/sc-yolo-study
#
# The paper reports 95.1 and 97.6 mAP50 on its own VOC2007-1 set, from one run each.
title: CSP-YOLO with SGD and with Sophia
settings:
  model: csp-yolo
  epochs: 200
  image_size: 640
  batch_size: 16
  box_reach: 7.5
  schedule: {shape: cosine, final_factor: 0.01}
seeds: 3
metric: map50
arms:
  csp-yolo:
    accumulate: 4
    optimizer: {name: sgd, learning_rate: 0.01}
  sc-yolo:
    optimizer: sophia
