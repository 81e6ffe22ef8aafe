# DINOv2-YOLO, a baseline of the SC-YOLO paper (doi:10.3390/buildings15162854).
#
#   jaxdet train dinov2-yolo --data data.yaml --out runs/baseline
#
# The paper reports 77.8 mAP50 on its own VOC2007-1 set. It does not say how its backbone was
# started or trained, so the defaults apply: see docs/weights.md.
model: dinov2-yolo
epochs: 200
image_size: 640
batch_size: 16
box_reach: 7.5
accumulate: 4
optimizer:
  name: sgd
  learning_rate: 0.01
  momentum: 0.937
  weight_decay: 0.0005
schedule:
  shape: cosine
  final_factor: 0.01
