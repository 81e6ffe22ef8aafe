# The bundled verifier, `ppe-verifier`, from the backbone of `ppe`.
# docs/ready-model.md has the commands.
model: crop-classifier
epochs: 4
backbone:
  frozen_layers: [stem, block0_*]
optimizer:
  learning_rate: 0.002
schedule:
  shape: linear
  warmup_epochs: 0.05
augmentation:
  rotate: 15
  hue: 0.04
  saturation: 0.6
  value: 0.4
  contrast: 0.2
  greyscale: 0.15
  low_light: 0.04
  fog: 0.05
  blur: 0.05
  compression: 0.05
