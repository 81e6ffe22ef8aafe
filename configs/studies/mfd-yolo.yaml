# The MFD-YOLO paper's ablation (doi:10.1371/journal.pone.0322115), under the default recipe.
#
#   jaxdet compare mfd-yolo --data data.yaml --out runs/mfd-yolo-study
#
# The paper's figures and ours are in docs/papers/mfd-yolo.md.
title: YOLOv8n with MGPC, MFDPN and DTADH
seeds: 3
arms:
  yolov8n: {model: yolov8n}
  mgpc: {model: yolov8n-mgpc}
  mfdpn: {model: yolov8n-mfdpn}
  dtadh: {model: yolov8n-dtadh}
  mfd-yolo: {model: mfd-yolo}
