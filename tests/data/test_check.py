"""Checking, held-out splits, leaks and relabelling."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import jaxdet
from jaxdet.cli.main import main
from jaxdet.data.reading import read_dataset


def write_sample(
    directory, name, seed, rows="0 0.5 0.5 0.4 0.4\n1 0.3 0.3 0.2 0.2\n2 0.6 0.6 0.3 0.3\n"
):
    directory.mkdir(parents=True, exist_ok=True)
    coarse = np.random.default_rng(seed).integers(256, size=(9, 12, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((96, 72), Image.BICUBIC).save(directory / f"{name}.jpg")
    (directory / f"{name}.txt").write_text(rows)


@pytest.fixture
def data(tmp_path):
    for index in range(8):
        write_sample(tmp_path / "data/train", index, index)
    for name, seed in [("duplicate", 3), ("new", 20), ("other", 21)]:
        write_sample(tmp_path / "data/val", name, seed)
    (tmp_path / "data/data.yaml").write_text("train: train\nval: val\nnames: [No. 1, hat, Hat]")
    return tmp_path / "data"


def test_check_reports_counts_and_issues(data, tmp_path, capsys):
    (data / "README.roboflow.txt").write_text("\n* Resize to 640x640 (Stretch)\n")
    assert main(["check", str(data), "--json", "--out", str(tmp_path / "out")]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [(s["images"], s["boxes"]) for s in result["splits"].values()] == [(8, 24), (3, 9)]
    problems = {problem["kind"]: problem for problem in result["problems"]}
    assert set(problems) == {"leak", "stretched", "similar classes", "rare class"}
    assert problems["leak"]["file"].endswith("duplicate.jpg")
    assert "3.jpg" in problems["leak"]["message"]
    assert {"labels.jpg", "leaks.jpg", "boxes.png"} < {p.name for p in (tmp_path / "out").iterdir()}

    write_sample(data / "val", "duplicate", 30, rows="\n0 a 1 1 1")
    (data / "train/0.jpg").write_bytes(b"no")
    assert main(["check", str(data), "--json"]) == 2
    stops = [p for p in json.loads(capsys.readouterr().out)["problems"] if p["stops"]]
    assert [(p["file"].rpartition("/")[2], p["line"]) for p in stops] == [
        ("0.jpg", None),
        ("duplicate.txt", 2),
    ]


def test_train_and_eval_count_leaks_and_share_a_relabelling(data, tmp_path, tiny):
    classes = {"rename": {"Hat": "hat", "No. 1": "one"}, "drop": []}
    settings = {"model": tiny, "image_size": 32, "epochs": 2, "batch_size": 4, "classes": classes}
    for _ in range(2):
        run = jaxdet.train(data=data, out=tmp_path / "run", **settings)
    scores = jaxdet.evaluate(run, data=data)
    assert scores.names == ("one", "hat")
    assert scores.classes["hat"]["labels"] == 6
    assert scores.leaks == run.best["leaks"] == 1
    (data / "val/duplicate.jpg").unlink()
    clean = jaxdet.evaluate(run, data=data)
    assert clean.leaks == 0
    assert clean.map50 == scores.without_leaks["map50"]
    assert run.best["map50_without_leaks"] == pytest.approx(clean.map50, abs=1e-3)
    with pytest.raises(jaxdet.JaxdetError, match="'classes' names 'cap'"):
        jaxdet.train(data=data, out=tmp_path / "other", **settings | {"classes": {"drop": "cap"}})


def test_a_held_out_split_groups_duplicates_and_is_stable(tmp_path, tiny):
    for index in range(60):
        write_sample(tmp_path / "data", index, index // 2)
    (tmp_path / "data/classes.txt").write_text("a\nb\nc\n")

    def list_held_out(directory):
        return {
            int(s.image_path.stem) for s in read_dataset(directory, ["val"]).splits["val"].samples
        }

    before = list_held_out(tmp_path / "data")
    assert len(before) == 12
    assert before == {index ^ 1 for index in before}
    moved = shutil.copytree(tmp_path / "data", tmp_path / "moved")
    write_sample(moved, 60, 60)
    assert len(before - list_held_out(moved)) <= 2
    settings = {"model": tiny, "image_size": 32, "epochs": 1, "batch_size": 4}
    run = jaxdet.train(data=tmp_path / "data", out=tmp_path / "run", **settings)
    listed = (run.folder / "held-out.txt").read_text().split()
    assert set(listed) == {str(tmp_path / f"data/{index}.jpg") for index in before}


def test_a_rotated_and_flipped_duplicate_is_a_leak(data):
    rng = np.random.default_rng(0)
    shade = np.linspace(0, 130, 320)[:, None, None]
    for split, name in [("train", "a"), ("val", "unlike")]:
        blocks = np.kron(rng.integers(125, size=(20, 20, 3)), np.ones((16, 16, 1)))
        image = Image.fromarray(np.uint8(shade + blocks))
        image.save(data / split / f"{name}.jpg")
    turned = Image.open(data / "train/a.jpg").rotate(12).transpose(Image.FLIP_LEFT_RIGHT)
    turned.save(data / "val/turned.jpg")
    for _ in range(2):
        leaks = jaxdet.check(data).leaks
        assert {a.name: b.name for a, b in leaks.items()} == {
            "duplicate.jpg": "3.jpg",
            "turned.jpg": "a.jpg",
        }
