# The SC-YOLO paper's three backbones (doi:10.3390/buildings15162854), under the default recipe.
# CSP-YOLO's starts from random weights. The other two are pretrained, downloaded, and frozen.
#
#   jaxdet compare sc-yolo-backbones --data data.yaml --out runs/backbones
#
# The paper's figures and ours are in docs/papers/sc-yolo.md.
title: CSP, EfficientNet-B0 and DINOv2 backbones
seeds: 3
arms:
  csp-yolo: {model: csp-yolo}
  efficient-yolo, frozen: {model: efficient-yolo, backbone: {freeze: true}}
  dinov2-yolo, frozen: {model: dinov2-yolo, backbone: {freeze: true}}
