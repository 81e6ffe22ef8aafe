# The helmet-symbol paper's two readers, at scale n, beside the bundled one. The paper's scale is
# m, and its YOLOv5 is the anchor-based one.
#
#   jaxdet symbols render --out symbols/
#   jaxdet compare symbol-readers --data symbols/data.yaml --out runs/readers
#
# The paper's figures and ours are in docs/papers/helmet-symbols.md.
title: Readers of helmet symbols
seeds: 3
likeness: 1
settings:
  image_size: 96
  epochs: 6
  batch_size: 32
  augmentation: {mosaic: 0, scale: 0.15, translate: 0.06, hue: 0.5, contrast: 0.2}
arms:
  yolov5nu: {model: yolov5nu}
  yolov8n: {model: yolov8n}
  symbol-reader: {model: symbol-reader}
