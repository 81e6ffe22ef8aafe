"""The paths of the bundled models, site file, sticker reader and font."""

import os
from pathlib import Path

MODEL_NAME = "ppe"
VERIFIER_NAME = "ppe-verifier"

_DIRECTORY = Path(__file__).parents[1] / "bundled"
MODEL = _DIRECTORY / "ppe.safetensors"
ONNX = _DIRECTORY / "ppe.onnx"
VERIFIER = _DIRECTORY / "ppe-verifier.safetensors"
MODELS = {MODEL_NAME: MODEL, VERIFIER_NAME: VERIFIER}
SITE = _DIRECTORY / "site.yaml"
READER = _DIRECTORY / "reader.onnx"
FONT = _DIRECTORY / "DejaVuSans.ttf"

_RUN_MARKERS = ("best.safetensors", "inputs.json")


def resolve_model_path(path_text: str | os.PathLike[str], directory: Path = Path()) -> Path:
    """Return a model's path.

    A name in `MODELS` is that bundled model, unless a user's file or run has the name.
    """
    path = directory / Path(path_text).expanduser()
    is_user_model = path.is_file() or any((path / name).exists() for name in _RUN_MARKERS)
    return path if is_user_model else MODELS.get(os.fspath(path_text), path)
