# The first stage of the bundled model, `ppe`. docs/ready-model.md has the commands.
# It starts from the published backbone. To start from the bundled model, pass --weights ppe.
model: mobilenetv4-yolo
image_size: 320
epochs: 1
backbone:
  frozen_layers: [stem, block0_*, block1_*]
optimizer:
  learning_rate: 0.004
schedule:
  shape: constant
  warmup_epochs: 0.05
augmentation:
  mosaic: 0.3
  scale: 0.5
