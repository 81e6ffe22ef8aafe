# The second stage of the bundled model, `ppe`, on a corpus that the first stage has labelled.
# docs/ready-model.md has the commands.
model: mobilenetv4-yolo
image_size: 352
epochs: 3
seed: 1
backbone:
  frozen_layers: [stem, block0_*, block1_*]
  rate_factor: 0.5
optimizer:
  learning_rate: 0.0035
schedule:
  shape: linear
  warmup_epochs: 0.02
augmentation:
  mosaic: 0.3
  scale: 0.55
  greyscale: 0.05
  low_light: 0.06
  fog: 0.05
  rain: 0.02
  blur: 0.05
  compression: 0.1
  occlusion: 0.03
