"""Learning from another model's outputs, anchor by anchor."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxdet.losses.outputs import Outputs


def compute_binary_divergence(teacher_logits: Array, logits: Array) -> Array:
    """Return the Kullback–Leibler divergence between each pair's Bernoulli distributions."""
    difference = jax.nn.softplus(logits) - jax.nn.softplus(teacher_logits)
    return difference - jax.nn.sigmoid(teacher_logits) * (logits - teacher_logits)


def compute_distillation_loss(
    student: Outputs, teacher: Outputs, mask: ArrayLike = True
) -> Float[Array, ""]:
    """Return the divergence of the student's classes and boxes from the teacher's.

    Both terms are Kullback–Leibler divergences: of each class's probability, and of each side's
    distribution over bins (Zheng et al., arXiv:2102.12252). The second is weighted by the
    teacher's best score, and the sum is divided by the sum of those scores. `mask` selects
    the anchors and classes that count.
    """
    scores = jax.nn.sigmoid(teacher.class_logits)
    classes = compute_binary_divergence(teacher.class_logits, student.class_logits)
    if student.has_distributions:
        expected, actual = (jax.nn.log_softmax(x.box_logits) for x in (teacher, student))
        sides = jnp.exp(expected) * (expected - actual)
    else:
        sides = abs(student.box_logits - teacher.box_logits)
    weights = (scores * mask).max(axis=-1)
    total = (classes * mask).sum() + (weights * sides.sum(axis=-1).mean(axis=-1)).sum()
    return total / jnp.maximum(scores.max(axis=-1).sum(), 1)
