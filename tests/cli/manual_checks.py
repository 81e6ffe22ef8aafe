"""What each of the manual's commands must produce, read back without jaxdet where possible.

Each function takes the command's words, its `--out` and its standard output. The working directory
has 24 training and 6 validation scenes, a 3-frame clip, and 6 images in each directory of photos.
"""

import csv
import json
from pathlib import Path

import numpy as np
import onnxruntime
import yaml
from PIL import Image
from safetensors.numpy import load_file

FRAME_COUNTS = {"photo.jpg": 1, "clip.mp4": 3, "photos/": 6, "more-photos/": 6}


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def count_frames(words):
    return sum(FRAME_COUNTS.get(word, 0) for word in words)


def count_labels(split):
    return sum(len(path.read_text().splitlines()) for path in Path(split, "labels").iterdir())


def check_predict(words, out, stdout):
    assert len(stdout.splitlines()) == count_frames(words)
    if out:
        assert len(read_json_lines(out / "predictions.jsonl")) == count_frames(words)
    if out and "photo.jpg" in words:
        assert Image.open(out / "photo.jpg").size == Image.open("photo.jpg").size


def check_monitor(words, out, stdout):
    assert len(read_json_lines(out / "workers.jsonl")) == (count_frames(words) or 3)
    assert "helmet" in (out / "report.html").read_text()


def check_dataset_report(words, out, stdout):
    assert f"{count_labels('train')} {count_labels('val')}" in " ".join(stdout.split())


def check_train(words, out, stdout):
    (row,) = read_rows(out / "metrics.csv")
    assert float(row["gradient_norm"]) > 0
    assert all(np.isfinite(x).all() for x in load_file(out / "best.safetensors").values())


def check_eval(words, out, stdout):
    expected = "workers" if "--site" in words else f"all {count_labels('val')}"
    assert expected in " ".join(stdout.split())


def check_export(words, out, stdout):
    session = onnxruntime.InferenceSession(out)
    (specification,) = session.get_inputs()
    shape = [side if isinstance(side, int) else 64 for side in specification.shape]
    outputs = session.run(None, {specification.name: np.full(shape, 0.5, np.float32)})
    assert np.isfinite(outputs[0]).all()
    assert outputs[0].any()


def check_prune(words, out, stdout):
    result = json.loads((out / "pruning.json").read_text())
    assert result["before"]["gflops"] >= 1.1 * result["after"]["gflops"]


def check_compare(words, out, stdout):
    arms = read_rows(out / "arms.csv")
    assert arms
    assert all(arm["arm"] in stdout and float(arm["map_mean"]) >= 0 for arm in arms)


def check_written_dataset(words, out, stdout):
    assert yaml.safe_load((out / "data.yaml").read_text())["names"]
    labelled_stems = {path.stem for path in out.rglob("*.txt") if "labels" in path.parts}
    assert labelled_stems
    assert labelled_stems == {path.stem for path in out.rglob("*.jpg")}


def check_cascade_scores(words, out, stdout):
    assert "helmet" in stdout
    assert "→" in stdout


def check_register(words, out, stdout):
    (row,) = read_rows(out)
    assert row["name"] == "Worker A"
    assert len(row["code"].split()) == 3


def check_sticker_sheet(words, out, stdout):
    assert out.read_bytes().startswith(b"%PDF")


def check_range(words, out, stdout):
    (row,) = json.loads((out / "range.json").read_text())["modes"]["default"]
    assert (row["metres"], row["wrong"], row["strangers_named"]) == (5, 0, 0)


CHECKS = {
    "predict": check_predict,
    "monitor": check_monitor,
    "check": check_dataset_report,
    "train": check_train,
    "eval": check_eval,
    "export": check_export,
    "prune": check_prune,
    "compare": check_compare,
    "sample": check_written_dataset,
    "cascade-crops": check_written_dataset,
    "verifier-crops": check_written_dataset,
    "cascade-eval": check_cascade_scores,
    "render": check_written_dataset,
    "assign": check_register,
    "print": check_sticker_sheet,
    "range": check_range,
}
