"""The Ultralytics side of the benchmark, run by that package's own interpreter.

Only its public API is called. Each job reads its settings as JSON from the command line and
writes its measurements to the file that the settings name.
"""

import importlib.util
import json
import os
import sys
import time
import timeit
from functools import partial
from pathlib import Path

import ultralytics.data.utils
import ultralytics.engine.trainer
import yaml
from ultralytics import YOLO

# These two would download a model and a font. Mixed precision is for GPUs alone.
ultralytics.engine.trainer.check_amp = lambda model: next(model.parameters()).is_cuda
ultralytics.data.utils.check_font = lambda *args, **kwargs: None
if importlib.util.find_spec("polars") is None:  # it would only copy the history into checkpoints
    ultralytics.engine.trainer.BaseTrainer.read_results_csv = lambda self: {}


def use_all_threads(*_):
    import torch

    torch.set_num_threads(len(os.sched_getaffinity(0)))


def train(data, out, size, epochs, device, tuned=False, weights="yolo11n.yaml", **options):
    model = YOLO(weights)
    starts = []
    seconds = []
    step_ends = []
    model.add_callback("on_train_batch_end", lambda _: step_ends.append(time.time()))
    model.add_callback("on_train_epoch_start", lambda _: starts.append(time.time()))
    model.add_callback("on_train_epoch_end", lambda _: seconds.append(time.time() - starts[-1]))
    if tuned:
        options |= {"cache": "ram", "workers": os.cpu_count(), "deterministic": False}
        model.add_callback("on_train_epoch_start", use_all_threads)
    out = Path(out)
    model.train(
        data=data, imgsz=size, epochs=epochs, batch=16, device=device, plots=False,
        project=str(out.parent), name=out.name, exist_ok=True, **options,
    )  # fmt: skip
    weights = str(out / "weights" / "best.pt")
    return {"epoch_seconds": seconds, "first_step_time": step_ends[0], "weights": weights}


def detect(weights, images, size, device):
    """Detections in the format of `jaxdet predict --json`, under the scoring protocol."""
    results = YOLO(weights).predict(
        images, imgsz=size, conf=0.001, rect=False, device=device, stream=True, verbose=False
    )
    return [
        {
            "source": result.path,
            "detections": [
                {"box": row[:4], "score": row[4], "label": result.names[int(row[5])]}
                for row in result.boxes.data.tolist()
            ],
        }
        for result in results
    ]


def inference(weights, data, images, size, device, out):
    """Warm seconds for a directory and for a split: the best of three passes, on all threads."""
    model = YOLO(weights)
    model.add_callback("on_predict_start", use_all_threads)
    model.add_callback("on_val_start", use_all_threads)
    shared = {"imgsz": size, "device": device, "verbose": False}
    jobs = {
        "predict": lambda: list(model.predict(images, stream=True, **shared)),
        "square": lambda: list(model.predict(images, stream=True, rect=False, **shared)),
        "eval": lambda: model.val(data=data, plots=False, project=out, exist_ok=True, **shared),
    }
    return {name: min(timeit.repeat(job, number=1, repeat=3)) for name, job in jobs.items()}


def export(weights, size, device):
    return YOLO(weights).export(format="onnx", imgsz=size, device=device, verbose=False)


def convert_to_openvino(weights, size, device):
    """Convert its ONNX file, since its own OpenVINO export fails under PyTorch 2.16."""
    import openvino

    directory = Path(weights).with_name("peer_openvino_model")
    directory.mkdir(exist_ok=True)
    model = openvino.Core().read_model(weights)
    openvino.save_model(model, directory / "peer.xml", compress_to_fp16=False)
    metadata = {"task": "detect", "stride": 32, "batch": 1, "imgsz": [size, size]}
    names = YOLO(Path(weights).with_suffix(".pt")).names
    (directory / "metadata.yaml").write_text(yaml.safe_dump(metadata | {"names": names}))
    return str(directory)


def deployed(weights, sources, size, device):
    """Warm seconds for each source: the better of two passes, on all threads."""
    model = YOLO(weights)
    model.add_callback("on_predict_start", use_all_threads)

    def run(source):
        for _ in model.predict(source, imgsz=size, device=device, stream=True, verbose=False):
            pass

    return [min(timeit.repeat(partial(run, source), number=1, repeat=2)) for source in sources]


def track(weights, source, stride, size, device):
    """Warm seconds to track every `stride`th frame of a video."""
    model = YOLO(weights)
    model.add_callback("on_predict_start", use_all_threads)
    options = {"imgsz": size, "device": device, "vid_stride": stride, "verbose": False}
    return min(
        timeit.repeat(lambda: list(model.track(source, stream=True, **options)), number=1, repeat=2)
    )


def call(weights, method, device, size=None, **options):
    """The seconds to load a model and call one of its methods."""
    start = time.perf_counter()
    model = YOLO(weights)
    model.add_callback("on_predict_start", use_all_threads)
    getattr(model, method)(**options)
    return time.perf_counter() - start


if __name__ == "__main__":
    settings = json.loads(sys.argv[1])
    jobs = {
        job.__name__: job
        for job in (train, detect, inference, export, convert_to_openvino, deployed, track, call)
    }
    job = jobs[settings.pop("job")]
    result = Path(settings.pop("result"))
    result.write_text(json.dumps(job(**settings)))
