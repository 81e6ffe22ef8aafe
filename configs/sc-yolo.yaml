# SC-YOLO: CSP-YOLO trained with Sophia (Buildings 2025, doi:10.3390/buildings15162854).
#
#   jaxdet train sc-yolo --data data.yaml --out runs/site
#
# The paper reports 97.6 mAP50 on its own VOC2007-1 set. Our figures are in docs/benchmarks.md.
# It gives no learning rate for Sophia, so the default applies: 0.008 / (4 + classes).
model: csp-yolo
epochs: 200
image_size: 640
batch_size: 16
box_reach: 7.5
optimizer:
  name: sophia
  momentum: 0.96
  beta2: 0.99
  gamma: 0.01
  weight_decay: 0.15
  hessian_every: 10
schedule:
  shape: cosine
  final_factor: 0.01
