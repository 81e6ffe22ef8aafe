"""The commands that list and export models."""

from pathlib import Path
from typing import Annotated, Literal

import tyro

from jaxdet.api import exporting, zoo
from jaxdet.cli import printing
from jaxdet.cli.arguments import ModelCode, ModelPath, Pixels, parse_size, register_model_code
from jaxdet.core.errors import JaxdetError
from jaxdet.inference.onnx.conventions import Layout


def export(
    model_path: ModelPath,
    /,
    *,
    out: Path,
    target: Literal["onnxruntime", "jetpack4", "jetpack5", "jetpack6", "jetpack7"] = "onnxruntime",
    image_size: Pixels = None,
    batch_size: int | Literal["dynamic"] = 1,
    layout: Layout = "ultralytics",
    fp16: bool = False,
    int8: bool = False,
    calibration: tuple[Path, ...] = (),
    data: str | None = None,
    model_code: ModelCode = None,
    skip_invalid: bool = False,
    json: bool = False,
) -> None:
    """Write an ONNX file, and check it against the model.

    Args:
        model_path: ppe, a run directory, a jaxdet weights file or an Ultralytics .pt.
        out: The .onnx file.
        target: Where it will run.
        image_size: Such as 640, or 640x384. Unless set, the size that the model was trained at.
        batch_size: Images at a time. TensorRT does best with a fixed number.
        layout: Of the output. Frigate and OpenCV read the first.
        fp16: Convolve in half precision.
        int8: Convolve in 8 bits, calibrated on --calibration or else on --data.
        calibration: Unlabelled images, videos or directories, like those that it will be given.
        data: A dataset. The file is scored on its val split.
        model_code: The code of your own architecture, which its weights need.
        skip_invalid: Go on without the images that cannot be used, and list them.
        json: Print the result as JSON.
    """
    register_model_code(model_code)
    if fp16 and int8:
        raise JaxdetError("choose --fp16 or --int8, not both")
    result = exporting.export(
        model_path,
        out=out,
        target=target,
        image_size=parse_size(image_size),
        batch_size=None if batch_size == "dynamic" else batch_size,
        layout=layout,
        precision="int8" if int8 else "float16" if fp16 else "float32",
        calibration=calibration,
        data=data,
        skip_invalid=skip_invalid,
    )
    printing.print_export(result, json)


def list_models(
    names: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME...")] = (),
    /,
    *,
    classes: int = 80,
    json: bool = False,
) -> None:
    """List the architectures, with their parameters and their GFLOPs at 640 pixels.

    Args:
        names: Only these, which may be ablations such as yolov8n-mgpc or yolo11m-tssa.
        classes: The number of classes to count them for.
        json: Print the list as JSON.
    """
    printing.print_models(zoo.list_models(classes, names), json)
