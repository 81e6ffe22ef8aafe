# The fifth stage of the bundled model, `ppe`: its boxes learn one convention, and its scores stay
# as they are. docs/ready-model.md has the commands.
model: mobilenetv4-yolo
image_size: 576
epochs: 5
seed: 4
trained_layers: [head/box*]
optimizer:
  learning_rate: 0.003
schedule:
  shape: linear
  warmup_epochs: 0.1
augmentation:
  mosaic: 0.2
  scale: 0.4
