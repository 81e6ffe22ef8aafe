"""The manual's commands and examples run, its links lead somewhere, and the notebooks compile.

Whatever trains is cut down to one epoch of a tiny network, on a few rendered scenes.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import jaxdet
from jaxdet.cli.main import main
from jaxdet.io.image_io import read_image
from jaxdet.io.video.video_file import VideoWriter
from jaxdet.models import zoo
from jaxdet.models.counting import measure_size
from jaxdet.models.yolo.spec import YoloSpec
from tests.cli.manual_checks import CHECKS

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])

SHORT_RUN = {"model": "tiny", "epochs": 1, "image_size": 64, "batch_size": 4}
_SHORT_FLAGS = "--epochs 1 --image-size 64"
EXTRA_FLAGS = {
    "train": f"{_SHORT_FLAGS} --batch-size 4 --model tiny",
    "compare": f"{_SHORT_FLAGS} --set batch_size=4 --set model=tiny",
    "compare optimizers": "--seeds 1",
    "prune": f"{_SHORT_FLAGS} --batch-size 4 --speedup 1.1",
    "symbols render": "--pictures 50",
    "symbols range --width": "--metres 5 --clips 1",
}
FILES = {
    "site.yaml": (
        "model: runs/site\nperson: person\nrequire: {helmet: {worn: helmet, part: head}}\n"
        "cameras: {gate: clip.mp4}\nconfidence: 0.01\n"
    ),
    "workers.csv": "name\nWorker A\n",
    "clips.csv": "file,metres,code\nclip.mp4,5,\n",
    "folds.yaml": "arms: {default: {}}\n",
}


def extract_blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())


def extract_commands(page):
    """All but those that never end, and `adapt`, which needs reviews."""
    lines = re.findall(r"(?m)^ *((?:jaxdet|echo) .*?)(?: &)?$", "".join(extract_blocks(page, "sh")))
    return [line for line in lines if not re.search("rtsp://|jaxdet (review|adapt)", line)]


@pytest.fixture(scope="module")
def prepared_directory(scenes, posed, tiny, tmp_path_factory):
    """A directory with the files that the manual names."""
    directory = shutil.copytree(scenes.parent, tmp_path_factory.mktemp("manual") / "home")
    shutil.copytree(posed, directory / "posed")
    (directory / "pose.yaml").write_text(f"path: posed\n{(posed / 'data.yaml').read_text()}")
    for name, text in FILES.items():
        (directory / name).write_text(text)
    shutil.copytree(ROOT / "examples", directory / "examples")
    photos = sorted((directory / "val/images").iterdir())
    shutil.copy(photos[0], directory / "photo.jpg")
    for name in ("photos", "more-photos"):
        shutil.copytree(photos[0].parent, directory / name)
    with VideoWriter(directory / "clip.mp4") as writer:
        for index in range(3):
            writer.write(read_image(photos[0]), index / 10)
    run = jaxdet.train(data=scenes, out=directory / "runs/site", **SHORT_RUN)
    for name in ("yolo11n", "yolov8n"):
        shutil.copy(run.folder / "best.safetensors", directory / f"{name}.safetensors")
    run = jaxdet.train(
        data=posed, out=directory / "runs/posed", **SHORT_RUN | {"model": "tiny-pose"}
    )
    shutil.copy(run.folder / "best.safetensors", directory / "yolo11n-pose.safetensors")
    return directory


@pytest.fixture
def working_directory(prepared_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared_directory, tmp_path / "home"))


@pytest.mark.parametrize(
    "page",
    [
        # Its study has eighteen trials. Other pages run `compare` on smaller ones.
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name == "studies.md"))
        for page in filter(extract_commands, PAGES)
    ],
)
def test_documented_commands_give_the_documented_results(page, working_directory, capsys):
    for line in extract_commands(page):
        typed = line.replace("--weights ppe", "--weights yolo11n.pt")
        program, *words = shlex.split(typed.replace(".pt ", ".safetensors "), comments=True)
        if program == "echo":
            text, _, file = words
            Path(file).write_text(f"{Path(file).read_text()}{text}\n")
            continue
        for start, options in EXTRA_FLAGS.items():
            if line.startswith(f"jaxdet {start} "):
                options = options.replace(" --model tiny", "") if ".py:" in line else options
                words += options.replace("tiny", "tiny-pose" if "pose" in line else "tiny").split()
        out = Path(words[words.index("--out") + 1]) if "--out" in words else None
        if words[0] == "train":
            shutil.rmtree(out, ignore_errors=True)
        assert main(words) == 0, line
        CHECKS[words[words[0] == "symbols"]](words, out, capsys.readouterr().out)


def run_examples(name):
    """Run a page's Python as a module of its own, as a notebook is, and return its globals."""
    names = vars(sys.modules.setdefault("manual_examples", types.ModuleType("manual_examples")))
    for block in extract_blocks(ROOT / "docs" / name, "python"):
        exec(block, names)
    return names


def test_the_examples_of_training_and_detecting(working_directory, monkeypatch):
    train = jaxdet.train
    monkeypatch.setattr(
        jaxdet, "train", lambda **settings: train(**settings | SHORT_RUN | {"out": "new"})
    )
    assert run_examples("training.md")["detections"].names == ("person", "helmet", "vest")
    assert len(run_examples("detecting.md")["predictions"]) == 6


def test_the_example_of_monitoring(working_directory):
    names = run_examples("monitoring.md")
    assert names["result"].watched
    assert names["ended_events"] == []


def test_the_examples_of_extending(working_directory, monkeypatch):
    for name, changes in [
        ("create_data_loader", {"image_size": 64, "batch_size": 4}),
        ("train", SHORT_RUN),
    ]:
        function = getattr(jaxdet, name)
        monkeypatch.setattr(jaxdet, name, lambda *a, f=function, c=changes, **k: f(*a, **k | c))
    monkeypatch.setitem(zoo.ARCHITECTURES, "yolo11n", zoo.ARCHITECTURES["tiny"])
    names = run_examples("extending.md")
    assert names["scores"].map50 > 0
    assert jaxdet.load("own.safetensors").image_size == 64
    assert "train_logit_penalty" in names["run"].best
    assert len(names["recorder"].norms) == 6


def test_the_api_page_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    assert [name for name in jaxdet.__all__ if not re.search(rf"`{name}[(`]", text)] == []


def test_the_examples_of_a_new_block_optimizer_and_format(scenes):
    names = run_examples("architecture.md")
    plain = names["yolov8"](names["YOLOV8_SCALES"]["n"], 3)
    gated = names["gated_yolo"](3)
    before, after = (measure_size(YoloSpec(module=network))[0] for network in (plain, gated))
    assert after - before == 256 * 256 * (9 + 1) + 4 * 256
    optimizer = names["optimizer"]["factory"](0.5)
    gradient = np.array([3.0, -0.1])
    assert optimizer.update(gradient, optimizer.init(gradient))[0].tolist() == [-0.5, 0.5]
    photo = next((scenes.parent / "val/images").iterdir())
    dataset = names["read_rows"](photo.with_name("rows.csv"), [(photo.name, 0, 24, 48, 96)])
    assert dataset.splits["train"].samples[0].boxes.tolist() == [[0, 0.25, 0.5, 1]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documentation_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.is_file(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            anchors = {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}
            assert anchor in anchors, f"{file}#{anchor}"


def test_the_slurm_script_saves_and_then_requeues_at_its_time_limit(tmp_path):
    """The three SLURM commands are stubs, and the signal comes from `srun`'s."""
    stubs = {
        "srun": 'echo $$ > pid; trap "sleep 0.2; echo saved; exit" TERM; kill -USR1 $PPID\n'
        "for _ in $(seq 100); do sleep 0.1; done",
        "scancel": 'kill -s "${1#--signal=}" "$(cat pid)"',
        "scontrol": 'echo "$@"',
    }
    for name, body in stubs.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (script,) = extract_blocks(ROOT / "docs/clusters.md", "sh")
    environment = {"PATH": f"{tmp_path}:{os.defpath}", "SLURM_JOB_ID": "7"}
    output = subprocess.check_output(["bash", "-c", script], cwd=tmp_path, env=environment)
    assert output == b"saved\nrequeue 7\n"


def test_each_notebook_has_its_parameters_before_its_install():
    for path in ROOT.glob("colab/*.ipynb"):
        code = [c for c in json.loads(path.read_text())["cells"] if c["cell_type"] == "code"]
        assert [cell["metadata"].get("tags") for cell in code[:2]] == [["parameters"], ["colab"]]
        for cell in code:
            compile("".join(cell["source"]), path, "exec")
