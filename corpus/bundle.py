"""Write a trained model as a bundled one, with its ONNX export.

python -m corpus.bundle RUN --data CORPUS/data.yaml
"""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import tyro

import jaxdet
from jaxdet.core import bundled_assets
from jaxdet.models.weights.file import read_model, write_model


def bundle_model(
    weights: Path, /, data: Path | None = None, name: Literal["ppe", "ppe-verifier"] = "ppe"
) -> None:
    """Store its kernels as float16, and record its scores on the val split of `data`.

    Without `data`, the bundled model's record is kept. Its input size is kept in any case.
    """
    bundled = read_model(path := bundled_assets.MODELS[name])
    source = jaxdet.evaluate(weights, data=data).headline if data else bundled
    model = replace(
        read_model(weights), class_scores=source.class_scores, image_size=bundled.image_size
    )
    write_model(model, path, halved=True)
    jaxdet.export(path, out=path.with_suffix(".onnx"))


if __name__ == "__main__":
    tyro.cli(bundle_model)
