"""Class names match across spellings, between datasets, models and site files."""

import json

import numpy as np
import pytest

import jaxdet
from jaxdet.cli.main import main
from jaxdet.models.model import Model
from jaxdet.models.registry import create_spec
from jaxdet.models.weights.file import write_model
from jaxdet.models.weights.transfer import transfer_weights
from jaxdet.models.yolo.network import initialize_variables
from jaxdet.training.artifacts.metrics import compute_fitness
from tests.data.exports import YOLO_ROWS, write_files


def create_model(architecture, names, seed=0):
    return Model(
        architecture,
        names,
        64,
        initialize_variables(create_spec(architecture, len(names)).module, seed),
        (),
    )


def test_pretrained_outputs_are_kept_for_other_spellings(tiny):
    source = create_model(tiny, ("no-helmet", "person", "vest"))
    result = transfer_weights(
        source, create_model(tiny, ("Person", "cone", "NO Helmet"), seed=1), seed=0
    )
    before, after = (x.variables["params"]["head"]["classify"]["kernel"] for x in (source, result))
    np.testing.assert_array_equal(after[..., [0, 2]], before[..., [1, 0]])
    assert result.shared_classes == ["Person", "NO Helmet"]


def test_eval_matches_spellings_and_takes_the_renames_of_train(tiny, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(create_model(tiny, ("helmet", "person")), tmp_path / "model.safetensors")
    description = "val: images\nnames: [Hard Hat, Person, cone]"
    config = "epochs: 1\nclasses: {rename: {hardhat: helmet}, drop: [Cone]}"
    files = {"images/a.jpg": None, "labels/a.txt": YOLO_ROWS, "data.yaml": description}
    write_files(tmp_path, files | {"config.yaml": config})
    with pytest.raises(jaxdet.JaxdetError, match=r"\['Hard Hat', 'cone'\].*classes\.rename"):
        jaxdet.evaluate("model.safetensors", data="data.yaml")
    assignments = ["--set", "classes.rename.Hard Hat=helmet", "--set", "classes.drop=cone"]
    for options in (["--config", "config.yaml"], assignments):
        assert main(["eval", "model.safetensors", "--data", "data.yaml", "--json", *options]) == 0
        classes = json.loads(capsys.readouterr().out)["classes"]
        assert {name: row["labels"] for name, row in classes.items()} == {"helmet": 1, "Person": 1}


def test_the_best_epoch_is_chosen_without_leaks():
    memorizing = {"map": 0.9, "map_without_leaks": 0.2}
    generalizing = {"map": 0.5, "map_without_leaks": 0.4}
    assert compute_fitness(generalizing) > compute_fitness(memorizing)
    assert compute_fitness({"map": 0.5, "keypoint_map": 0.25}) == 0.75
