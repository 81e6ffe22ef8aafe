# MFD-YOLO (PLoS One 2025, doi:10.1371/journal.pone.0322115), before pruning.
#
#   jaxdet train mfd-yolo --data data.yaml --out runs/mfd
#
# The paper reports 74.4 mAP50 on SODA. Its table of training settings was not available, so these
# are YOLOv8's usual ones.
model: mfd-yolo
epochs: 100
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
  shape: linear
