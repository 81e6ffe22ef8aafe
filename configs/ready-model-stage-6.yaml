# The last stage of the bundled model, `ppe`: vests of any hue, while every other class follows the
# starting weights. docs/ready-model.md has the commands.
model: mobilenetv4-yolo
image_size: 448
epochs: 3
seed: 5
keep_classes: true
freeze_statistics: true
trained_layers: [head/class*]
optimizer:
  learning_rate: 0.001
schedule:
  shape: linear
  warmup_epochs: 0.1
loss:
  distillation: 3
augmentation:
  mosaic: 0.3
  scale: 0.55
  hue: 0.15
  saturation: 0.7
