# The offshore paper's YOLO11m with SFEAF, TSSA and NWD (doi:10.1371/journal.pone.0335891).
#
#   jaxdet train offshore-yolo11m --data data.yaml --out runs/offshore
#
# The paper reports 1.8 points of mAP50 over YOLO11m, on its own photographs. It names these
# augmentations without their strengths, which are ours.
model: offshore-yolo11m
epochs: 300
image_size: 640
batch_size: 8
box_reach: 7.5
accumulate: 8
optimizer:
  name: sgd
  learning_rate: 0.01
  momentum: 0.937
  weight_decay: 0.0005
schedule:
  shape: linear
loss:
  nwd: 1
augmentation:
  rotate: 10
  contrast: 0.3
  occlusion: 0.25
