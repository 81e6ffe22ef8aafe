# jaxdet compare examples/optimizers.yaml --data data.yaml --out runs/contrib
title: Sophia and three optimizers from optax.contrib
settings: {epochs: 12, image_size: 160}
arms:
  sophia: {optimizer: sophia}
  sam:
    optimizer: {factory: "optimizers.py:create_sam", learning_rate: 0.002}
  schedule-free adamw:
    optimizer: {factory: "optax.contrib:schedule_free_adamw", learning_rate: 0.004}
  momo adam:
    optimizer: {factory: "optax.contrib:momo_adam", learning_rate: 0.004}
