"""Optimizers from `optax.contrib` that `optimizers.yaml` compares."""

import optax


def create_sam(
    learning_rate: optax.ScalarOrSchedule, rho: float = 0.05
) -> optax.GradientTransformation:
    """Sharpness-aware minimization around AdamW. It calls `grad_fn` for its second gradient."""
    ascent = optax.chain(optax.contrib.normalize(), optax.sgd(rho))
    return optax.contrib.sam(optax.adamw(learning_rate), ascent, sync_period=2, opaque_mode=True)
