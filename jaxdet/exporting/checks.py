"""Verification of an ONNX graph's outputs against its JAX model's."""

import functools

import jax
import numpy as np

from jaxdet.core.errors import JaxdetError
from jaxdet.core.letterbox import Letterbox
from jaxdet.data.synthetic import render_scene
from jaxdet.exporting.graph import run_exported_model
from jaxdet.inference.onnx.conventions import INPUT, Layout, convert_to_input
from jaxdet.inference.onnx.session import open_session
from jaxdet.models.model import Model
from jaxdet.models.variable_trees import fold_batch_norm
from jaxdet.runtime.mesh import DeviceMesh
from jaxdet.runtime.programs import Program

TOLERANCES = {"float32": (0.1, 1e-3), "float16": (8.0, 0.05)}  # pixels, and scores


class ReferenceOutputs:
    """The JAX model's answers on two rendered scenes. It compiles while the caller converts it."""

    def __init__(self, model: Model, layout: Layout, size: tuple[int, int]) -> None:
        scenes = (render_scene(np.random.default_rng(seed), 320)[0] for seed in range(2))
        self._images = convert_to_input(
            np.stack([Letterbox((320, 320), size).apply(x) for x in scenes])
        )
        self._layout = layout
        mesh = DeviceMesh(jax.devices("cpu")[:1])
        self._variables = mesh.replicate(fold_batch_norm(model.variables))
        self._program = Program(
            functools.partial(run_exported_model, model.spec, layout, "cpu"),
            arguments=(self._variables, mesh.replicate(self._images[:1])),
            result=0,
            sharding=mesh.replicated,
        )
        scores = 1 if layout == "deepstream" else len(model.names)
        self._pixels = np.array(
            [True] * 4 + [False] * scores + [True, True, False] * model.keypoints
        )

    def compare_graph(self, graph: bytes, batch: int | None, precision: str) -> tuple[float, float]:
        """Return the largest differences in pixels and in scores.

        Raises:
            JaxdetError: if either is over its tolerance.
        """
        image_indices = np.arange(batch or 3) % len(self._images)
        (actual,) = open_session(graph).run(None, {INPUT: self._images[image_indices]})
        actual = self._arrange_by_anchor(actual)
        expected = self._expected[image_indices]
        errors = abs(actual - expected)[..., : len(self._pixels)]
        pixels = float(errors[..., self._pixels].max())
        scores = float(errors[..., ~self._pixels].max())
        limits = TOLERANCES[precision]
        # Where two classes tie, either may win, so a few anchors may differ in theirs.
        classes_agree = (
            self._layout != "deepstream" or np.mean(actual[..., 5] == expected[..., 5]) > 0.9
        )
        if not (pixels <= limits[0] and scores <= limits[1] and classes_agree):
            raise JaxdetError(
                f"the {precision} graph disagrees with the model, by {pixels:.3g} pixels and "
                f"{scores:.3g} in score (at most {limits[0]} and {limits[1]}). No file was written."
            )
        return pixels, scores

    @functools.cached_property
    def _expected(self) -> np.ndarray:
        outputs = [self._program(self._variables, image[None]) for image in self._images]
        return self._arrange_by_anchor(np.concatenate(outputs))

    def _arrange_by_anchor(self, outputs: np.ndarray) -> np.ndarray:
        return outputs if self._layout == "deepstream" else outputs.swapaxes(1, 2)
