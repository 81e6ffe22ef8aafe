"""Compare jaxdet's Muon direction with `optax.contrib`'s, on YOLO11n's kernels.

python benchmarks/muon.py
"""

import math
import time
import timeit

import jax
import numpy as np
import optax

import jaxdet
from jaxdet.optim import orthogonalize

MOMENTUM = 0.9


def measure_update(transformation, gradients):
    """Return the seconds to compile an update, the seconds to run it, and its result."""
    state = transformation.init(gradients)
    start = time.perf_counter()
    update = jax.jit(transformation.update).lower(gradients, state).compile()
    compilation_seconds = time.perf_counter() - start
    times = timeit.repeat(
        lambda: jax.block_until_ready(update(gradients, state)), number=1, repeat=10
    )
    return compilation_seconds, min(times), update(gradients, state)[0]


def main():
    jax.config.update("jax_enable_compilation_cache", False)
    model = jaxdet.create_model("yolo11n", class_names=["helmet"])
    variables = model.init(jax.random.key(0))
    shapes = [x.shape for x in jax.tree.leaves(variables["params"]) if x.ndim == 4]
    rng = np.random.default_rng(0)
    gradients = jax.device_put(
        [rng.normal(size=(math.prod(x[:3]), x[3])).astype("f4") for x in shapes if x[2] > 1]
    )
    transformations = {
        "jaxdet": optax.chain(optax.trace(MOMENTUM, nesterov=True), orthogonalize()),
        "optax.contrib": optax.contrib.scale_by_muon(
            beta=MOMENTUM,
            weight_dimension_numbers=[optax.contrib.MuonDimensionNumbers()] * len(gradients),
        ),
    }
    directions = []
    for name, transformation in transformations.items():
        compilation_seconds, seconds, updates = measure_update(transformation, gradients)
        directions.append([x / np.linalg.norm(x) for x in updates])
        print(f"{name}: compiles in {compilation_seconds:.1f} s, runs in {1000 * seconds:.0f} ms")
    similarity = min(float((a * b).sum()) for a, b in zip(*directions, strict=True))
    print(f"The lowest cosine similarity of {len(gradients)} kernels' updates is {similarity:.4f}.")


if __name__ == "__main__":
    main()
