# The fourth stage of the bundled model, `ppe`, at the size that it runs at.
# docs/ready-model.md has the commands.
model: mobilenetv4-yolo
image_size: 576
epochs: 1
seed: 3
backbone:
  frozen_layers: [stem, block0_*, block1_*]
  rate_factor: 0.5
optimizer:
  learning_rate: 0.001
schedule:
  shape: linear
  warmup_epochs: 0.05
augmentation:
  mosaic: 0.2
  scale: 0.4
  greyscale: 0.08
  low_light: 0.06
  fog: 0.04
  rain: 0.01
  blur: 0.05
  compression: 0.1
  occlusion: 0.03
