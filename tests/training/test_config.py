import jax
import pytest

from jaxdet import JaxdetError
from jaxdet.data.dataset import KeypointSchema
from jaxdet.models.weights.file import read_model
from jaxdet.training.config.loading import list_named_files, make_config
from jaxdet.training.config.recipe import DatasetStatistics, resolve_config


@pytest.mark.parametrize("name", list_named_files())
def test_named_configs_are_valid(name):
    source = read_model("ppe") if name.startswith(("ready-model-", "ready-verifier")) else None
    config = resolve_config(
        make_config(name, {}), DatasetStatistics(1000, 5), source, jax.devices()[0]
    )
    expected = "mobilenetv4" if name.startswith("ready-model") else name.replace("sc-", "csp-")
    assert config.model.startswith(expected.replace("ready-verifier", "crop-classifier"))


def test_the_starting_weights_bring_their_architectures_defaults():
    config = make_config(None, {"weights": "ppe-verifier", "batch_size": 8})
    assert (config.image_size, config.augmentation.mosaic, config.batch_size) == (96, 0, 8)


def test_options_override_the_file_and_paths_are_relative_to_it(tmp_path):
    text = "data: site/data.yaml\nepochs: 5\nweights:\nloss:\noptimizer: {learning_rate: 1e-3}"
    (tmp_path / "a.yaml").write_text(text)
    config = make_config(tmp_path / "a.yaml", {"epochs": 7, "optimizer": "sgd", "seed": None})
    assert (config.epochs, config.optimizer.name, config.optimizer.learning_rate) == (
        7,
        "sgd",
        1e-3,
    )
    assert config.data == str(tmp_path / "site/data.yaml")
    assert config.weights is None


def test_text_pasted_from_a_web_page(tmp_path):
    text = "epochs:\xa05\noptimizer:\n\xa0\xa0name: AdamW"
    (tmp_path / "a.yaml").write_text(text, encoding="utf-8")
    config = make_config(tmp_path / "a.yaml", {})
    assert (config.epochs, config.optimizer.name) == (5, "adamw")


def test_another_optimizer_inherits_nothing_from_the_configs():
    assert make_config("sc-yolo", {"optimizer": "adamw"}).optimizer.weight_decay == 0.01


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"epochs": 4}, 0.017),
        ({"epochs": 4, "batch_size": 10}, 0.01),
        ({"epochs": 4, "model": "mobilenetv4-yolo"}, 0.01),
        ({"epochs": 64}, 0.0032),
    ],
)
def test_only_a_short_run_from_random_weights_raises_muons_learning_rate(settings, expected):
    request = make_config(None, settings)
    config = resolve_config(request, DatasetStatistics(1000, 5), None, jax.devices()[0])
    assert config.optimizer.learning_rate == expected


def test_defaults_never_override_explicit_settings():
    overrides = {"optimizer.learning_rate": 0.3, "schedule": {"warmup_epochs": 0}}
    config = resolve_config(
        make_config("sc-yolo", overrides), DatasetStatistics(1000, 5), None, jax.devices()[0]
    )
    assert (config.optimizer.learning_rate, config.schedule.warmup_epochs) == (0.3, 0)
    assert (config.augmentation.plain_epochs, config.precision) == (10, "float32")


def resolve_settings(keypoint_schema=None, **settings):
    return resolve_config(
        make_config(None, settings),
        DatasetStatistics(99, 1, 31.4, keypoint_schema),
        None,
        jax.devices()[0],
    )


def test_defaults_depend_on_the_model():
    loss = resolve_settings(model="offshore-yolo11n").loss
    assert (loss.nwd, loss.nwd_scale) == (1, 31.4)
    assert resolve_settings(model="yolo11n-sfeaf").loss.nwd == 0
    assert resolve_settings(model="dinov2-yolo").backbone.freeze
    assert not resolve_settings(model="dinov2-yolo", backbone={"weights": "random"}).backbone.freeze
    assert resolve_settings(KeypointSchema(2), model="yolo11n-pose").augmentation.flip == 0
    assert (
        resolve_settings(KeypointSchema(2, (1, 0)), model="yolo11n-pose").augmentation.flip == 0.5
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "yolo11n-pose"}, "needs keypoint labels"),
        (
            {"model": "yolo11n-pose", "keypoint_schema": KeypointSchema(2), "augmentation.flip": 1},
            "flip_idx",
        ),
        ({"backbone.freeze": True}, "would keep its random weights"),
        ({"backbone.weights": "folder"}, "not for yolo11n"),
    ],
)
def test_invalid_settings_are_refused(settings, message):
    with pytest.raises(JaxdetError, match=message):
        resolve_settings(**settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "no setting 'epoch'; is it 'epochs'"),
        ("learning_rate: 0.1", "is it 'optimizer.learning_rate'"),
        ("optimizer: {name: sgd, gamma: 1}", "no setting 'optimizer.gamma'"),
        ("optimizer: adam", "sgd, sophia, sophia-g, custom, not 'adam'"),
        ("optimizer: {learning_rate: nan}", "'optimizer.learning_rate' is 'nan'"),
        ("epochs: 0", "'epochs' is '0'"),
        ("image_size: 300", "multiple of 32"),
        ("model: yolo12n", "no model 'yolo12n'"),
    ],
)
def test_errors_report_their_line_number(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(f"seed: 1\n{text}")
    with pytest.raises(JaxdetError, match=f"a.yaml, line 2: .*{message}"):
        make_config(tmp_path / "a.yaml", {})
