# The reader of helmet stickers that jaxdet bundles.
#
#   jaxdet symbols render --out symbols/
#   jaxdet train symbol-reader --data symbols/data.yaml --out runs/reader
#
# Its results are in docs/benchmarks.md.
model: symbol-reader
image_size: 96
epochs: 6
batch_size: 32
augmentation:
  flip: 0
  mosaic: 0
  scale: 0.15
  translate: 0.06
  hue: 0.5
  contrast: 0.2
