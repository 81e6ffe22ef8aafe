import shutil

import cv2
import numpy as np
import pytest

import jaxdet
from jaxdet import JaxdetError
from jaxdet.data.reading import read_dataset

DESCRIPTION = """\
names: [person, helmet, no-helmet]
sources:
  - data: heads/data.yaml
    rename: {hat: helmet, head: no-helmet}
    weight: 2
  - data: people
    labelled: [Person, helmet]
"""


def write_dataset(directory, names, seed, splits=(("train", 8), ("val", 3))):
    """Write noise images, each with one box of every class."""
    rng = np.random.default_rng(seed)
    for split, count in splits:
        for kind in ("images", "labels"):
            (directory / split / kind).mkdir(parents=True)
        for index in range(count):
            image = cv2.resize(rng.integers(256, size=(16, 16, 3), dtype=np.uint8), (64, 64))
            cv2.imwrite(str(directory / split / "images" / f"{index}.png"), image)
            rows = [f"{i} {0.25 + 0.25 * i} 0.5 0.2 0.4\n" for i in range(len(names))]
            (directory / split / "labels" / f"{index}.txt").write_text("".join(rows))
    split_lines = "".join(f"{split}: {split}/images\n" for split, _ in splits)
    (directory / "data.yaml").write_text(f"names: {names}\n{split_lines}")


@pytest.fixture
def description(tmp_path):
    write_dataset(tmp_path / "heads", ["hat", "head"], seed=0)
    write_dataset(tmp_path / "people", ["PERSON", "no_helmet", "car"], seed=1)
    (tmp_path / "data.yaml").write_text(DESCRIPTION)
    return tmp_path / "data.yaml"


def list_training_images(description):
    samples = read_dataset(description, ["train"]).splits["train"].samples
    return {f"{sample.image_path.parts[-4]}/{sample.image_path.stem}" for sample in samples}


def test_sources_keep_their_labelled_classes_and_weights(description, capsys):
    dataset = read_dataset(description.parent, ["train", "val"])
    assert dataset.classes == ("person", "helmet", "no-helmet")
    summary = [(s.classes.tolist(), s.labelled, s.weight) for s in dataset.splits["train"].samples]
    assert summary == [([1, 2], {1, 2}, 2)] * 8 + [([0], {0, 1}, 1)] * 8
    assert len(dataset.splits["val"].samples) == 6
    assert "(car)" in capsys.readouterr().err


def test_names_default_to_the_union(description):
    description.write_text("sources: [heads, people]")
    names = ("hat", "head", "PERSON", "no_helmet", "car")
    assert read_dataset(description, ["val"]).classes == names


def test_a_merged_class_is_labelled_only_where_all_its_parts_are(description):
    renames = {"helmet": "head", "no-helmet": "head"}
    dataset = read_dataset(description, ["val"]).remap_classes(("person", "head"), renames)
    assert [sample.labelled for sample in dataset.splits["val"].samples] == [{1}] * 3 + [{0}] * 3


def test_duplicates_are_kept_out_of_training(description):
    heads = description.parent / "heads"
    people = description.parent / "people"
    flipped = cv2.imread(str(people / "val/images/0.png"))[:, ::-1]
    cv2.imwrite(str(heads / "train/images/1.png"), cv2.resize(flipped, (96, 96)))
    shutil.copy(people / "val/images/0.png", heads / "train/images/2.png")
    shutil.copy(heads / "train/images/3.png", people / "train/images/4.png")
    shutil.copy(heads / "train/images/5.png", heads / "train/images/6.png")
    all_images = {f"{source}/{index}" for source in ("heads", "people") for index in range(8)}
    assert all_images - list_training_images(description) == {"heads/1", "heads/2", "people/4"}
    report = jaxdet.check(description)
    assert report.trainable
    assert not report.leaks
    assert sum("left out" in problem.message for problem in report.problems) == 3

    description.write_text(DESCRIPTION + "duplicates: keep\n")
    assert list_training_images(description) == all_images


def test_every_command_holds_out_the_same_images_of_a_source_with_no_val(description):
    write_dataset(description.parent / "own", ["person"], seed=2, splits=[("train", 10)])
    description.write_text(DESCRIPTION + "    score: false\n  - own\n")
    splits = read_dataset(description, ["train", "val"]).splits
    val_paths = [sample.image_path for sample in splits["val"].samples]
    assert [path.parts[-4] for path in val_paths] == ["heads"] * 3 + ["own"] * 2
    assert len(splits["train"].samples) == 24
    assert val_paths == [
        s.image_path for s in read_dataset(description, ["val"]).splits["val"].samples
    ]


def test_a_class_is_scored_only_on_sources_that_label_it(description):
    class Backend:
        batch_size = 1
        concurrency = 3
        keypoints = 0
        needs_nms = True

        def __call__(self, images, confidence):
            return np.float32([[[9.6, 19.2, 22.4, 44.8, 0.9, index] for index in (0, 1)]])

    detector = jaxdet.Detector(Backend(), ("person", "helmet", "no-helmet"), 64)
    classes = jaxdet.evaluate(detector, data=description).classes
    assert classes["person"]["precision"] == classes["person"]["map50"] == 1
    assert classes["helmet"]["precision"] == 0.5  # the second source says that it has none


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("heads/data.yaml", "absent.yaml", r"line 3: .*absent.yaml does not exist"),
        ("heads/data.yaml", "data.yaml", "must not have 'sources' of its own"),
        ("hat: helmet", "cap: helmet", r"line 3: the source 'heads/data.yaml' names 'cap'"),
        ("weight: 2", "weight: 0", "line 5: 'sources.weight' is '0'"),
        ("labelled:", "labeled:", "line 7: .*is it 'sources.labelled'"),
        ("Person, helmet", "people", "line 7: 'labelled' has 'people'"),
        ("    rename: {hat: helmet, head: no-helmet}\n", "", "line 3: none of the classes"),
    ],
)
def test_errors_report_their_line_number(description, old, new, message):
    description.write_text(DESCRIPTION.replace(old, new))
    with pytest.raises(JaxdetError, match=message):
        read_dataset(description, ["train"])


def test_convert_refuses_to_lose_which_classes_are_labelled(description):
    with pytest.raises(JaxdetError, match="every class labelled"):
        jaxdet.convert(description, out="tfds://merged")


def test_validation_agrees_with_eval(scenes, tiny, tmp_path):
    names = read_dataset(scenes, ["val"]).classes
    write_dataset(tmp_path / "extra", [names[0]], seed=3)
    for path, size in zip(sorted(tmp_path.glob("extra/val/images/*")), [(80, 40), (30, 90)]):  # noqa: B905
        cv2.imwrite(str(path), cv2.resize(cv2.imread(str(path)), size))
    (tmp_path / "data.yaml").write_text(f"sources: ['{scenes}', {{data: extra, weight: 0.5}}]")
    settings = {"model": tiny, "epochs": 12, "image_size": 96, "batch_size": 4}
    run = jaxdet.train(data=tmp_path / "data.yaml", out=tmp_path / "run", **settings)
    scores = jaxdet.evaluate(run, data=tmp_path / "data.yaml")
    assert scores.map50 > 0
    assert scores.map50 == pytest.approx(run.best["map50"], abs=2e-3)
    for name, recorded in jaxdet.load(run).class_scores.items():
        assert recorded["labels"] == scores.classes[name]["labels"]
        assert recorded["map50"] == pytest.approx(scores.classes[name]["map50"], abs=5e-3)


def test_a_source_may_have_only_backgrounds(description):
    write_dataset(description.parent / "empty", [], seed=2, splits=[("train", 4)])
    (description.parent / "empty/data.yaml").write_text("names: [helmet]\ntrain: train/images")
    description.write_text(f"{DESCRIPTION}  - {{data: empty, score: false}}\n")
    assert {f"empty/{index}" for index in range(4)} <= list_training_images(description)
